"""Reading and writing of tables and documents, independent of their subject."""
