"""Resumable streams: their events, stored and numbered, and each reader's place in them."""
