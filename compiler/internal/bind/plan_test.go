package bind_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// Each output is named for what it must be: one that starts with n can be NULL, and one with v always has a value.
func TestNotNull(t *testing.T) {
	cat := newCatalog(t, "")
	for _, query := range []string{
		"SELECT id AS v1, qty + 1 AS v2, amount AS n1, coalesce(amount, 0) AS v3, nullif(qty, 1) AS n2, doc -> 'a' AS n3, amount IS NULL AS v4 FROM orders",
		"SELECT CASE WHEN amount > 0 THEN amount ELSE 0 END AS v1, CASE WHEN amount IS NULL THEN 0 ELSE amount END AS v2, CASE WHEN id = 1 THEN 1 END AS n1 FROM orders",
		"SELECT amount AS v1, region AS v2, at AS n1, doc AS n2 FROM orders WHERE amount > 0 AND region IN ('a', 'b') AND (at IS NOT NULL OR doc IS NOT NULL)",
		"SELECT amount AS n1, customer_id AS n2 FROM orders WHERE coalesce(amount, 0) = 0 AND customer_id <> ALL ('{}')",
		"SELECT customer_id AS v1, name AS v2 FROM orders JOIN customers c ON c.id = customer_id",
		"SELECT customer_id AS n1, name AS n2, qty AS v1 FROM orders LEFT JOIN customers c ON c.id = customer_id",
		"SELECT name AS n1, qty AS n2 FROM orders FULL JOIN customers c ON c.id = customer_id",
		"SELECT count(*) AS v1, sum(qty) AS n1, max(id) AS n2 FROM orders",
		"SELECT qty AS v1, sum(id) AS v2, sum(amount) AS n1, sum(id) FILTER (WHERE id > 1) AS n2, stddev(id) AS n3 FROM orders GROUP BY qty",
		"SELECT qty AS n1, sum(id) AS n2, grouping(qty) AS v1 FROM orders GROUP BY ROLLUP (qty)",
		"SELECT rank() OVER () AS v1, lag(id) OVER () AS n1, sum(id) OVER () AS v2, sum(id) OVER (ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING) AS n2 FROM orders",
		"SELECT id AS v1, id AS n1 FROM orders UNION SELECT id, customer_id FROM orders",
		"SELECT (SELECT count(*) FROM t) AS v1, (SELECT id FROM t LIMIT 1) AS n1, EXISTS (SELECT) AS v2, 1 IN (SELECT i FROM t) AS n2",
		"WITH RECURSIVE r (v1, n1, n2) AS (SELECT 1, 1, 1 UNION SELECT v1 + 1, i, n1 FROM r, t WHERE v1 < 9) SELECT * FROM r",
		"SELECT upper(name) AS v1, to_char(now(), 'YYYY') AS n1, substring(name FROM 'x') AS n2, now() AS v2, 'null'::jsonb::int AS n3 FROM customers",
	} {
		for _, output := range mustBind(t, cat, query).Outputs {
			if output.NotNull != (output.Name[0] == 'v') {
				t.Errorf("%s: %s has NotNull %t", query, output.Name, output.NotNull)
			}
		}
	}
}

// under returns the first node of type T on the path of single inputs from r down.
func under[T plan.Rel](t *testing.T, r plan.Rel) T {
	t.Helper()
	for {
		if found, ok := r.(T); ok {
			return found
		}
		switch node := r.(type) {
		case *plan.Project:
			r = node.Input
		case *plan.Filter:
			r = node.Input
		case *plan.Aggregate:
			r = node.Input
		default:
			t.Fatalf("the plan has no %T above its %T", *new(T), r)
		}
	}
}

func TestKeyTypes(t *testing.T) {
	cat := newCatalog(t, "")
	for condition, want := range map[string]string{
		"i = b": "bigint", "s = pos": "integer", "i = n": "numeric", "r = f": "double precision", "d = ts": "timestamp", "vc = tx": "text",
		"nm = tx": `text pg_catalog."C"`, "posix = tx": `text pg_catalog."POSIX"`, "ch = ch": "bpchar", "e = e": "public.mood",
		"va = va": "varchar[]", "p = p": "public.pair", "ts = tz": "none", "i < b": "none",
	} {
		got := "none"
		if key := under[*plan.Filter](t, mustBind(t, cat, "SELECT 1 FROM t WHERE "+condition).Root).Where.(*ir.Op).KeyType; key != nil {
			got = strings.TrimSuffix(key.String()+" "+key.Collation.String(), ` ""`)
		}
		if got != want {
			t.Errorf("%s has key type %s, want %s", condition, got, want)
		}
	}
}

func TestAggregateSharesCallsAndCarriesColumns(t *testing.T) {
	view := mustBind(t, newCatalog(t, ""), "SELECT name, count(*), count(*) + 1 AS more FROM customers GROUP BY id HAVING count(*) > 0 ORDER BY max(since), region")
	node := under[*plan.Aggregate](t, view.Root)
	if keys := joined(node.Keys, func(k plan.GroupKey) string { return fmt.Sprint(k.Column.Name, " ", k.Carried) }); keys != "id false, name true" {
		t.Errorf("got keys %s", keys)
	}
	if len(node.Calls) != 1 {
		t.Errorf("got %d calls, want one count and nothing for the dropped ORDER BY", len(node.Calls))
	}
}

func TestWholeRow(t *testing.T) {
	cat := newCatalog(t, "")
	for expression, want := range map[string]bool{"to_json(c)": true, "initials(c)": true, "count(c.*)": false, "(c).name": false, "c.*": false} {
		root := mustBind(t, cat, "SELECT "+expression+" FROM customers c").Root
		if got := under[*plan.Scan](t, root).WholeRow; got != want {
			t.Errorf("%s sets WholeRow to %t", expression, got)
		}
		if sql := planSQL(root); strings.Contains(sql, "::public.customers") != (expression == "initials(c)") {
			t.Errorf("only a user's function needs the row type, but %s is %s", expression, sql)
		}
	}
}

// A server gives these in the right order by habit, so only the plan can show that it is promised.
func TestReliedOnOrderIsSpelledOut(t *testing.T) {
	cat := newCatalog(t, "")
	for query, want := range map[string]bool{
		"SELECT array_agg(id) FROM newest":                                                                        true,
		"SELECT array_agg(l) FROM orders, unnest(labels) l GROUP BY id":                                           true,
		"SELECT ARRAY(SELECT unnest(labels)) FROM orders":                                                         true,
		"SELECT ARRAY(SELECT id FROM orders ORDER BY qty)":                                                        true,
		"WITH RECURSIVE r (n) AS (SELECT 9 UNION ALL SELECT n - 1 FROM r WHERE n > 0) SELECT array_agg(n) FROM r": true,
		"SELECT sum(id) FROM newest":                                                                              false,
		"SELECT l FROM orders, unnest(labels) l ORDER BY 1":                                                       false,
	} {
		if sql := planSQL(mustBind(t, cat, query).Root); strings.Contains(sql, "ORDER BY") != want {
			t.Errorf("%s is %s", query, sql)
		}
	}
}
