-- Lets a test stop a page at a point, by wrapping routines that it calls on its way.
CREATE SCHEMA frost;

CREATE FUNCTION frost.reach(point text) RETURNS void LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
  IF point = current_setting('frost.point', true) THEN
    PERFORM pg_advisory_xact_lock_shared(1);
  END IF;
END $$;

ALTER FUNCTION trellis.apply SET SCHEMA frost;
CREATE FUNCTION trellis.apply(v trellis.view, batch trellis.batch) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM frost.reach('snapshot'), frost.apply(v, batch);
END $$;

ALTER FUNCTION trellis.require_past SET SCHEMA frost;
CREATE FUNCTION trellis.require_past(batch trellis.batch) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM frost.require_past(batch), frost.reach('locked');
END $$;

ALTER FUNCTION trellis.mind_fan_out SET SCHEMA frost;
CREATE FUNCTION trellis.mind_fan_out(deltas integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM frost.mind_fan_out(deltas), frost.reach('midway');
END $$;
