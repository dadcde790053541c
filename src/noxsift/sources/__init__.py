"""Turns DATA of any format into `Reports`, imports agency files, and downloads them."""
