package bind_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/ir"
)

func TestExpressionsMatchServer(t *testing.T) {
	cat, conn := newCatalog(t, ""), newServer(t)
	for _, line := range lines(t, "expressions.txt") {
		for _, expression := range splitList(line) {
			compareWithServer(t, cat, conn, "SELECT "+expression+" FROM t")
		}
	}
}

func TestQueriesMatchServer(t *testing.T) {
	cat, conn := newCatalog(t, ""), newServer(t)
	for _, query := range lines(t, "queries.txt") {
		compareWithServer(t, cat, conn, query)
	}
}

// The constructors of PostgreSQL 16 become functions, so any server can say what they give.
func TestJSONConstructorsBecomeFunctions(t *testing.T) {
	cat := newCatalog(t, "")
	for constructor, function := range map[string]string{
		"JSON_OBJECT('a': i, tx VALUE n)":                "json_build_object('a', i, tx, n)",
		"JSON_ARRAY(i, jb NULL ON NULL RETURNING jsonb)": "jsonb_build_array(i, jb)",
		"JSON_ARRAYAGG(i ORDER BY id)":                   "json_agg_strict(i ORDER BY id)",
		"JSON_OBJECTAGG(tx: i WITH UNIQUE KEYS)":         "json_object_agg_unique(tx, i)",
		"0x10 + 1_000.5":                                 "16 + 1000.5",
	} {
		got, want := mustBind(t, cat, "SELECT "+constructor+" FROM t"), mustBind(t, cat, "SELECT "+function+" FROM t")
		if planSQL(got.Root) != planSQL(want.Root) {
			t.Errorf("%s is bound as\n%s", constructor, planSQL(got.Root))
		}
	}
}

// splitList cuts a list of expressions at its own commas.
func splitList(line string) []string {
	var parts []string
	depth, start := 0, 0
	for _, token := range source.Lex(line) {
		switch token.Text {
		case "(", "[":
			depth++
		case ")", "]":
			depth--
		case ",":
			if depth == 0 {
				parts, start = append(parts, line[start:token.Start]), token.Start+2
			}
		}
	}
	return append(parts, line[start:])
}

// compareWithServer checks that a query's outputs are declared as the server
// declares them, and that its plan gives the same rows, with no NULL where none is promised.
func compareWithServer(t *testing.T, cat *catalog.Catalog, conn *pgx.Conn, query string) {
	t.Helper()
	view, problems := bindView(t, cat, declarations, query)
	if view == nil {
		t.Errorf("%s: %v", query, problems)
		return
	}
	tx, err := conn.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = tx.Rollback(t.Context()) }()
	declared := joined(view.Outputs, func(o plan.Output) string {
		sql := ir.QuoteIdent(o.Name) + " " + o.Type.String()
		if o.Type.Collation != (ir.Name{}) {
			sql += " COLLATE " + o.Type.Collation.String()
		}
		return sql + map[bool]string{true: " NOT NULL"}[o.NotNull]
	})
	planned := planSQL(view.Root)
	if _, err := tx.Exec(t.Context(), fmt.Sprintf(
		"CREATE VIEW wanted AS %s; CREATE TABLE got (%s); INSERT INTO got %s; CREATE VIEW planned AS %[3]s", query, declared, planned)); err != nil {
		t.Errorf("%s: %v\n%s", query, err, planned)
		return
	}
	const columns = `SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation)
		FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 ORDER BY attnum`
	if got, want := pgtest.Values[string](t, tx, columns, "got"), pgtest.Values[string](t, tx, columns, "wanted"); !slices.Equal(got, want) {
		t.Errorf("%s has columns\n%q, want\n%q", query, got, want)
	}
	rows := func(relation string) []string {
		return pgtest.Values[string](t, tx, "SELECT (whole.*)::text FROM "+relation+" AS whole ORDER BY 1", pgx.QueryExecModeSimpleProtocol)
	}
	if got, want := rows("planned"), rows("wanted"); !slices.Equal(got, want) {
		t.Errorf("%s gives\n%q, want\n%q, from\n%s", query, got, want, planned)
	}
}

// operands are one of each sort of value, with an untyped literal and a domain among them.
var operands = strings.Fields("s i b n r f tx vc ch nm ok d tm ts tz iv j jb u raw m ip bits ia va e p pos cd tg ir fr NULL")

func TestOverloadsMatchServer(t *testing.T) {
	cat, conn := newCatalog(t, ""), newServer(t)
	var calls []string
	for _, l := range operands {
		for _, pattern := range []string{"- %s", "@ %s", "%s::text", "%s::date", "%s::int", "%s::text[]", "(%s)[1]"} {
			calls = append(calls, fmt.Sprintf(pattern, l))
		}
		for name := range strings.FieldsSeq("abs round floor sqrt length lower text int4 date sum avg max array_agg unnest to_json quote_literal isfinite bool_or kind") {
			if name != "max" || (l != "p" && l != "raw") { // these are new in PostgreSQL 18
				calls = append(calls, name+"("+l+")")
			}
		}
		for _, r := range operands {
			for pattern := range strings.FieldsSeq("%s+%s %s-%s %s*%s %s=%s %s||%s %s@>%s %s=ANY(%s) coalesce(%s,%s) power(%s,%s) to_char(%s,%s) array_append(%s,%s)") {
				calls = append(calls, fmt.Sprintf(pattern, l, r))
			}
		}
	}
	calls = slices.DeleteFunc(calls, func(call string) bool { return call == "raw::int" || call == "int4(raw)" })
	// A column's type is known without running the query, which may be invalid.
	if _, err := conn.Exec(t.Context(), `CREATE FUNCTION type_of(call text) RETURNS text LANGUAGE plpgsql AS $$
		DECLARE name text;
		BEGIN
			EXECUTE format('SELECT typname FROM pg_type WHERE oid = pg_typeof((SELECT %s FROM t LIMIT 0))', call) INTO name;
			RETURN name;
		EXCEPTION WHEN OTHERS THEN RETURN 'invalid';
		END $$`); err != nil {
		t.Fatal(err)
	}
	wanted := pgtest.Values[string](t, conn, "SELECT type_of(call) FROM unnest($1::text[]) WITH ORDINALITY AS c (call, n) ORDER BY n", calls)
	for i, call := range calls {
		got := "invalid"
		var problems diag.List
		if columns := bind.Columns(cat, parse(t, "SELECT "+call+" FROM t"), &problems); columns != nil {
			got = columns[0].Type.Name
		}
		if got != wanted[i] {
			t.Errorf("%s has type %s, want %s %v", call, got, wanted[i], problems.Problems)
		}
	}
}
