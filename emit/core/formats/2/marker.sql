-- Format 2.

COMMENT ON SCHEMA trellis IS 'Maintained views: their registry and the routines that drive them';
