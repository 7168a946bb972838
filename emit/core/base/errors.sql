-- How errors are raised and answered.

-- Our own codes:
--   TR001  stops the view
--   TR002  rolls back a block on purpose, and is caught by that block
--   TR003  a page would cost more than a build; the message says why

-- How to answer an error: transient ones are retried, a costly page gives way to a build, structural
-- ones stop the view, and any other is blamed on a row. That includes a failed ASSERT, which WHEN OTHERS
-- does not catch: a handler of bad rows says WHEN OTHERS OR assert_failure.
CREATE OR REPLACE FUNCTION trellis.failure(code text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN left(code, 2) IN ('08', '25', '40', '53', '57', '58', '72') OR code IN ('55P03', '55006') THEN 'transient'
  WHEN code = 'TR003' THEN 'costly'
  WHEN code = '42601' THEN 'row'  -- text that is no tsquery or jsonpath is a syntax error
  WHEN left(code, 2) IN ('28', '2B', '3F', '42', '55', 'TR') OR code IN ('XX001', 'XX002') THEN 'structural'
  ELSE 'row'
END;

-- Raises the error that stops a view.
CREATE OR REPLACE FUNCTION trellis.stop(reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE USING ERRCODE = 'TR001', MESSAGE = reason;
END $$;
