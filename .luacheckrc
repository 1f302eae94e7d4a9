std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "layout" }
max_line_length = 120
