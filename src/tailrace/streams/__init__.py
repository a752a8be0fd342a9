"""Resumable streams: their events, numbered, stored and in time deleted."""
