"""From stored runs to statistics, tables and the report. Imports no torch."""
