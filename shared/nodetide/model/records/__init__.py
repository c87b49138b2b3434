"""What is stored in the tables. What a release has stored must open in every later one.

`rows` gives each record its key and format number, and holds the migrations. Each other file is one kind of record.
"""
