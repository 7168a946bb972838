-- NOTIFY folds equal payloads of one transaction into one, so each event has a number.
CREATE SEQUENCE public.standings_event;

CREATE FUNCTION public.announce_standings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify('standings', json_build_object(
    'id', nextval('public.standings_event'), 'op', TG_OP, 'old', OLD, 'new', NEW)::text);
  RETURN NULL;
END $$;

CREATE TRIGGER announce_rows AFTER INSERT OR UPDATE OR DELETE ON public.standings
FOR EACH ROW EXECUTE FUNCTION public.announce_standings();

CREATE TRIGGER announce_truncate AFTER TRUNCATE ON public.standings
EXECUTE FUNCTION public.announce_standings();
