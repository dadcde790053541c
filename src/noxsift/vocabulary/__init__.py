"""The drug hierarchy, drug names, event terms and control sets."""
