"""Schemas and versioning for stored records. This package knows no result type and imports no third-party library."""
