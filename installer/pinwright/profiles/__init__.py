"""Profiles: their files, their record and the transaction that writes them."""
