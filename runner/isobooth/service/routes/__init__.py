"""The routes, by topic. Handlers that query the database are synchronous, so FastAPI runs them in a thread."""
