"""How a setting is declared and parsed, and the settings that all objectives share. `config` puts them together."""
