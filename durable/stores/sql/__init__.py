"""What SQLite and PostgreSQL share: the tables, and the SQL that both run."""
