-- Passes a notice on to the workers of every edge.
-- Arguments: its key.

lib.publish(lib.item('N', 0, ARGV[3], 0))

return {}
