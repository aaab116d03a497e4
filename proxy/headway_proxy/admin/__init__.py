"""The admin port: the API and the dashboard, behind a token."""
