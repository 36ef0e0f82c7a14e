"""The networks that robustsign trains."""
