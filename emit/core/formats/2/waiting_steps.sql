-- A step of format 1 that waited for the upgrade's locks goes on with its former body, among routines that it does
-- not know. This is the first that it calls, and ends it with the error that a longer wait would have given.
CREATE OR REPLACE FUNCTION trellis.become_owner(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE lock_not_available USING MESSAGE = 'the trellis schema was upgraded during this step of ' || v.name, HINT = 'Try again.';
END $$;
