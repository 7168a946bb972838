-- Changes of a view's state.

-- Has the next page build the view, or raises lock_not_available while one is running.
CREATE OR REPLACE FUNCTION trellis.require_build(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  UPDATE trellis.view SET built = false, build_reason = reason WHERE id = view_id;
END $$;
