"""From a Plan to tables and C source."""
