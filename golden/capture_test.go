package golden_test

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// assembled lists what an install puts together for a table's capture: the log's columns, the triggers,
// and the functions that write and read the log. It leaves out views, which each PostgreSQL prints in its own way.
const assembled = `
	SELECT definition FROM (
		SELECT 1, '', format(E'CREATE TABLE %s (\n  %s\n);', attrelid::regclass,
			string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), E',\n  ' ORDER BY attnum))
		FROM pg_attribute WHERE attrelid = 'trellis_log.orders_log'::regclass AND attnum > 0 GROUP BY attrelid
		UNION ALL
		SELECT 2, concat(tgrelid::regclass, tgname), format('-- Enabled: %s.%s%s;', tgenabled, E'\n', pg_get_triggerdef(oid))
		FROM pg_trigger WHERE starts_with(tgname, 'trellis_orders_')
		UNION ALL
		SELECT 3, oid::regproc::text, rtrim(pg_get_functiondef(oid), E'\n') || ';' FROM pg_proc
		WHERE pronamespace = 'trellis_log'::regnamespace OR proname IN ('orders_changes', 'orders_batched')
	) AS part (kind, name, definition) ORDER BY kind, name COLLATE "C"`

func TestCapture(t *testing.T) {
	const table = "CREATE TABLE orders (id int, region text, amount numeric, note text)"
	const view = "CREATE VIEW revenue AS SELECT region, sum(amount) FROM orders GROUP BY region;"
	for name, schema := range map[string]string{
		"plain":       table + ";",
		"partitioned": table + " PARTITION BY LIST (region); CREATE TABLE north PARTITION OF orders FOR VALUES IN ('n');",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := viewtest.New(t, schema, view)
			assert(t, ".", "capture_"+name+".sql", strings.Join(pgtest.Values[string](t, f.Pool, assembled), "\n\n")+"\n")
		})
	}
}
