-- trellis.pause, trellis.resume and trellis.rebuild.

-- Changes a view's state between pages. Going on after an error starts from one segment, so that a bad row and its mending meet.
CREATE OR REPLACE FUNCTION trellis.set_state(view_id integer, command text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v trellis.view;
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF v.detached THEN
    PERFORM trellis.require_running(view_id);
  END IF;
  CASE command
  WHEN 'pause' THEN
    PERFORM trellis.mark_paused(view_id, true);
  WHEN 'rebuild' THEN
    PERFORM trellis.mark_unbuilt(view_id, 'asked for'), trellis.clear_error(view_id);
  WHEN 'resume' THEN
    PERFORM trellis.mark_paused(view_id, false), trellis.clear_error(view_id);
    PERFORM trellis.unseal(view_id);
    IF v.error IS NOT NULL AND EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND NOT drained) THEN
      PERFORM trellis.mark_unbuilt(view_id, 'later changes were applied before the ones that stopped it');
    END IF;
  ELSE
    RAISE invalid_parameter_value USING MESSAGE = format('%L is not pause, resume or rebuild', command);
  END CASE;
END $$;

CREATE OR REPLACE PROCEDURE trellis.change_state(view regclass, command text)
LANGUAGE plpgsql AS $$
BEGIN
  CALL trellis.begin_command(command);
  PERFORM trellis.adopt();
  PERFORM trellis.set_state((trellis.find_view(view)).id, command);
  CALL trellis.next_transaction();
END $$;

CREATE OR REPLACE PROCEDURE trellis.rebuild(view regclass)
LANGUAGE plpgsql AS $$
DECLARE
  view_id integer;
BEGIN
  CALL trellis.change_state(view, 'rebuild');
  view_id := (trellis.find_view(view)).id;
  CALL trellis.catch_up(view_id, even_paused => true);
  PERFORM trellis.require_running(view_id), trellis.warn(view_id);
END $$;

CREATE OR REPLACE PROCEDURE trellis.pause(view regclass)
LANGUAGE plpgsql AS $$ BEGIN CALL trellis.change_state(view, 'pause'); END $$;

CREATE OR REPLACE PROCEDURE trellis.resume(view regclass)
LANGUAGE plpgsql AS $$ BEGIN CALL trellis.change_state(view, 'resume'); END $$;
