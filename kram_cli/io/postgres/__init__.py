"""Reading and writing PostgreSQL tables that use pgvector."""
