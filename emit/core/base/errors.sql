-- How errors are raised and answered.

-- How to answer an error: transient ones are retried, structural ones stop the
-- view, and any other is blamed on a row.
CREATE OR REPLACE FUNCTION trellis.failure(code text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN left(code, 2) IN ('08', '25', '40', '53', '57', '58', '72') OR code IN ('55P03', '55006') THEN 'transient'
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
