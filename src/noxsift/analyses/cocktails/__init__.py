"""Drug combinations (cocktails) that are reported disproportionately with an event.

The modules here each build one kind of result. The subpackages, from the lowest layer up, are
`index`, `search`, `inference`, `genetic` and `execution`.
"""
