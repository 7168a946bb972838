package oracle_test

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

func TestCheck(t *testing.T) {
	db := pgtest.Database(t)
	byValue := oracle.Options{NumericByValue: true}
	for _, test := range []struct {
		name, target, query string
		options             oracle.Options
		same                bool
	}{
		{name: "order", target: "VALUES (1), (2), (1)", query: "VALUES (1), (1), (2)", same: true},
		{name: "duplicates", target: "VALUES (1), (2), (2)", query: "VALUES (1), (1), (2)"},
		{name: "extra row", target: "VALUES (1), (1)", query: "VALUES (1)"},
		{name: "no rows", target: "SELECT 1 AS a WHERE false", query: "SELECT 2 AS a WHERE false", same: true},
		{name: "type without rows", target: "SELECT 1 AS a WHERE false", query: "SELECT 'x' AS a WHERE false"},
		{name: "name", target: "SELECT 1 AS a", query: "SELECT 1 AS b"},
		{name: "modifier", target: "VALUES (1::numeric(3))", query: "VALUES (1::numeric(4))"},
		{name: "null", target: "VALUES (NULL::text)", query: "VALUES ('')"},
		{name: "scale", target: "VALUES (1.0)", query: "VALUES (1.00)"},
		{name: "scale by value", target: "VALUES (10)", query: "VALUES (100)", options: byValue},
		{name: "same by value", target: "VALUES (10.0)", query: "VALUES (10::numeric)", options: byValue, same: true},
		{name: "near float", target: "VALUES (0.1::float8 + 0.2)", query: "VALUES (0.3::float8)", same: true},
		{name: "far float", target: "VALUES (0.3001::float8)", query: "VALUES (0.3::float8)"},
		{name: "infinite float", target: "VALUES ('inf'::float8)", query: "VALUES (1::float8)"},
		{name: "NaN", target: "VALUES ('NaN'::float8)", query: "VALUES (1::float8)"},
		{name: "case", target: "VALUES ('a')", query: "VALUES ('A')", options: oracle.Options{FoldCase: true}, same: true},
		{name: "ignored", target: "VALUES (1, 2)", query: "VALUES (1, 3)", options: oracle.Options{Ignore: "column2"}, same: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			db.Exec(t, "DROP TABLE IF EXISTS target; CREATE TABLE target AS "+test.target)
			err := oracle.Check(t.Context(), db.Pool, script.View{Name: "target", Query: test.query}, test.options)
			if (err == nil) != test.same {
				t.Errorf("Check = %v, want the same: %t", err, test.same)
			}
		})
	}
}

func TestObjectsNoticesATableMadeAgain(t *testing.T) {
	db := pgtest.Database(t)
	var lists [2]oracle.Result
	for i := range lists {
		db.Exec(t, "DROP TABLE IF EXISTS t; CREATE TABLE t (a text PRIMARY KEY)")
		var err error
		if lists[i], err = oracle.Objects(t.Context(), db.Pool); err != nil {
			t.Fatal(err)
		}
	}
	if oracle.Compare(lists[0], lists[1], oracle.Options{}) == nil {
		t.Errorf("both lists are %v", lists[0].Rows)
	}
}
