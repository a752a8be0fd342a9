"""What each attempt used, for the gateway's ledger and for the library's caller."""
