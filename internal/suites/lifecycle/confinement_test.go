package lifecycle_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// decoys gives public a namesake of each operator, function and type of pg_catalog that a routine without a search path of
// its own spells. With public first on the path, a routine that forgets to qualify one fails.
const decoys = `
DO $$
DECLARE
  text_of_routines constant text := (SELECT string_agg(prosrc, ' ') FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace AND proconfig IS NULL);
  d record;
BEGIN
  FOR d IN
    SELECT p.oid, proname, oidvectortypes(proargtypes) AS arguments, prorettype::regtype AS result FROM pg_proc AS p
    WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f'
      AND (strpos(text_of_routines, proname || '(') > 0 OR p.oid IN (SELECT oprcode FROM pg_operator WHERE oprname IN ('=', '<>', '<', '>', '*', '+', '||')))
      AND NOT EXISTS (SELECT FROM pg_type WHERE oid = ANY (proargtypes::oid[] || prorettype) AND typtype = 'p' AND typname NOT IN ('void', 'anyenum'))
      AND NOT EXISTS (SELECT FROM pg_type WHERE oid = ANY (proargtypes::oid[] || prorettype) AND typname NOT IN (
        'bool', 'int4', 'int8', 'float8', 'text', 'oid', 'regclass', 'timestamptz', 'interval', 'pg_snapshot', 'void', 'anyenum'))
  LOOP
    EXECUTE format('CREATE FUNCTION public.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
      d.proname, d.arguments, d.result, format('BEGIN RAISE ''called the decoy %s''; END', d.proname));
  END LOOP;
  FOR d IN
    SELECT oprname, oprleft::regtype, oprright::regtype, oprcode FROM pg_operator
    WHERE oprkind = 'b' AND to_regprocedure(format('public.%s(%s, %s)', (SELECT proname FROM pg_proc WHERE oid = oprcode), oprleft::regtype, oprright::regtype)) IS NOT NULL
  LOOP
    EXECUTE format('CREATE OPERATOR public.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = public.%s)',
      d.oprname, d.oprleft, d.oprright, (SELECT proname FROM pg_proc WHERE oid = d.oprcode));
  END LOOP;
  FOR d IN SELECT unnest('{text,name,jsonb,regclass,pg_snapshot,timestamptz}'::text[]) AS name LOOP
    EXECUTE format('CREATE DOMAIN public.%I AS pg_catalog.%1$I CHECK (false)', d.name);
  END LOOP;
END $$`

func TestCommandsCallNothingOnTheCallersPath(t *testing.T) {
	t.Parallel()
	f := shop(t, sales+overSales)
	f.Exec(t, decoys)
	conn, holder := f.Connect(t), f.Connect(t)
	run(t, conn, "SET search_path = public, pg_catalog")
	refused(t, conn, "SELECT 1 = 1", "decoy")
	for _, command := range []string{
		"CALL trellis.drain()", "CALL trellis.drain('regions')", "CALL trellis.pause('sales')", "CALL trellis.resume('sales')",
		"CALL trellis.release('sales')", "CALL trellis.release('sales', 'orders', '{\"id\": 1}')", "CALL trellis.repair('sales')",
		"CALL trellis.rebuild('sales')", "TABLE trellis.status", "TABLE trellis.held", "SELECT trellis.due(), trellis.tidy(), trellis.chain()",
		"SELECT trellis.verify('sales')", "SELECT trellis.recompute('sales', 'orders', '{\"id\": 1}')", "TRUNCATE sales",
	} {
		f.Exec(t, writes)
		run(t, conn, command)
	}
	refused(t, conn, "DELETE FROM sales", "is a maintained view")
	refused(t, conn, "CALL trellis.drain('orders')", "is not a maintained view")
	refused(t, conn, "SELECT 1; CALL trellis.drain()", "cannot run inside a transaction block")

	// A command that has to wait, and is then cancelled.
	run(t, holder, "BEGIN; LOCK orders")
	run(t, conn, "SET statement_timeout = '200ms'")
	refused(t, conn, "CALL trellis.rebuild('sales')", "statement timeout")
	run(t, holder, "COMMIT")
	run(t, conn, "RESET statement_timeout")
	run(t, conn, "CALL trellis.drain()")
	expect(t, f.Pool, "SELECT DISTINCT state FROM trellis.status", "(current)")
}

// What maintenance runs tries to reset the role, and records who it then is.
func TestMaintenanceRunsAsTheOwnerAlone(t *testing.T) {
	t.Parallel()
	f := built(t, viewtest.Database(t), `
		CREATE TABLE t (x int);
		CREATE FUNCTION whoever() RETURNS text LANGUAGE sql IMMUTABLE RETURN 'nobody';`,
		"CREATE VIEW v AS SELECT x, whoever() AS who FROM t;")
	f.Exec(t, `
		CREATE OR REPLACE FUNCTION whoever() RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
		BEGIN
		  BEGIN
		    PERFORM set_config('role', 'none', true);
		  EXCEPTION WHEN insufficient_privilege THEN
		    NULL;
		  END;
		  RETURN current_user;
		END $$;
		CREATE TABLE seen (trigger text, who text);
		CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen VALUES (TG_NAME, public.whoever()); RETURN NULL; END';
		CREATE TRIGGER at_once AFTER INSERT ON v FOR EACH ROW EXECUTE FUNCTION see();
		CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON v INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see()`)
	f.Drain(t)
	super := f.ConnectSuper(t)
	const unlogged = "; DELETE FROM trellis_log.t_log WHERE _xid = pg_current_xact_id()"
	for command, missed := range map[string]string{"drain": "", "rebuild": "", "repair": unlogged} {
		f.Exec(t, "DELETE FROM seen; INSERT INTO t SELECT count(*) FROM t"+missed)
		run(t, super, "CALL trellis."+command+"('v')")
		expect(t, f.Pool, "SELECT DISTINCT who FROM v", "("+f.Name+")")
		expect(t, f.Pool, "SELECT DISTINCT * FROM seen", "(at_commit,"+f.Name+") (at_once,"+f.Name+")")
	}
}
