"""Who may call, and how much: seats, their keys and limits, and admission."""
