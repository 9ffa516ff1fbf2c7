"""Panel components and pages."""
