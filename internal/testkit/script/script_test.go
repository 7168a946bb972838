package script_test

import (
	"slices"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/script"
)

func TestSplit(t *testing.T) {
	got := script.Split(`-- a; comment
SELECT ';', E'\';', "a;""b", a$b$ /* ; */;;
DO $x$ BEGIN PERFORM $$;$$; END $x$;
COPY t FROM STDIN;
1;'
\.
SELECT 'no semicolon'`)
	want := []script.Statement{
		{SQL: `SELECT ';', E'\';', "a;""b", a$b$ /* ; */`},
		{SQL: `DO $x$ BEGIN PERFORM $$;$$; END $x$`},
		{SQL: `COPY t FROM STDIN`, Input: "1;'\n"},
		{SQL: `SELECT 'no semicolon'`},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestViews(t *testing.T) {
	got := script.Views(`CREATE VIEW a AS SELECT 1; SET TIME ZONE 'UTC';
		CREATE MATERIALIZED VIEW s."b c" (n) AS SELECT 2 WITH NO DATA;`)
	want := []script.View{
		{Name: "a", Query: "SELECT * FROM ( SELECT 1\n) AS query "},
		{Name: `s."b c"`, Query: "SELECT * FROM ( SELECT 2 \n) AS query (n)", Settings: "SET LOCAL TIME ZONE 'UTC'\n;"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
