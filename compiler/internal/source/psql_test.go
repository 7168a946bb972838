package source

import (
	"strings"
	"testing"

	"github.com/trellisc/trellisc/compiler/internal/diag"
)

func run(file *File, given map[string]string) (sent []Statement, problems diag.List) {
	psql := NewPsql(given)
	for _, statement := range file.Statements() {
		sql, _ := psql.Run(statement, &problems)
		sent = append(sent, sql...)
	}
	return sent, problems
}

func TestPsqlSendsWhatVariablesStandFor(t *testing.T) {
	for text, want := range map[string]string{
		`a :'given' :"given" :{?given} :{?other}`:                `a 'it''s' "it's" TRUE FALSE`,
		"\\set x 1\na :x, ':x', \":x\", $$:x$$, b::x, :xy -- :x": "a 1, ':x', \":x\", $$:x$$, b::x, :xy",
		"\\set x 1\na :x;\n\\set x 2 3\nb :x;\n\\unset x\nc :x":  "a 1|b 23|c :x",
		`\set x 'a b''\101\x42\q' "c d"` + "\n:'x'":              "'a b''ABq\"c d\"'",
		"\\set x a \\set y :x:x'::x'\n:y":                        "aa::x",
		"\\set x ':y + :x'\n\\set y 2\na :x":                     "a 2 + :x",
		"\\set x 'a; b'\n:x c":                                   "a|b c",
		"\\set given 1\na :given":                                "a 1",
		"\\set x 1\n\\set x `date`\n\\set y :x\na :x :y :{?y}":   "a :x :y :{?y}",
		"\\set p_x 1\nSELECT 2 AS x \\gset p_\na :p_x":           "SELECT 2 AS x|a :p_x",
		"\\getenv given HOME\na :'given'":                        "a 'it''s'",

		"\\if :{?x}\n\\else\n\\set x 5\n\\endif\na :x":                                             "a 5",
		"\\if off\na;\n\\if on\nb;\n\\endif\n\\elif yes\nc;\n\\elif t\nd;\n\\else\ne;\n\\endif\nf": "c|f",
		"\\set x 0\n\\if :y\na;\n\\set x 1\n\\else\nb;\n\\endif\nc :x":                             "a|b|c :x",
	} {
		sent, _ := run(&File{Text: text}, map[string]string{"given": "it's"})
		var got []string
		for _, statement := range sent {
			got = append(got, statement.Text())
		}
		if strings.Join(got, "|") != want {
			t.Errorf("%q sends %q, want %q", text, got, want)
		}
	}
}

func TestExpandedStatementsPointAtWhatWasWritten(t *testing.T) {
	file := &File{Text: "\\set x 'one\\ntwo'\na :x b;\nc :x"}
	sent, _ := run(file, nil)
	for _, c := range []struct {
		statement     int
		word, excerpt string
		line, column  int
	}{
		{0, "a", "a :x b;\n^", 2, 1}, {0, "two", "a :x b;\n  ^~", 2, 3}, {0, "b", "a :x b;\n     ^", 2, 6},
		{0, "two b", "a :x b;\n  ^~~~", 2, 3}, {1, "one", "c :x\n  ^~", 3, 3},
	} {
		at := sent[c.statement].Start + strings.Index(sent[c.statement].Text(), c.word)
		line, column := file.Position(at)
		if excerpt := file.Excerpt(at, at+len(c.word)); line != c.line || column != c.column || excerpt != c.excerpt {
			t.Errorf("%s is at %d:%d in\n%s", c.word, line, column, excerpt)
		}
	}
}

func TestVariablesCannotGrowWithoutBound(t *testing.T) {
	nested := "\\set a x\n"
	for name := "a"; len(name) < 40; name += "a" {
		nested += "\\set " + name + "a ':" + name + " :" + name + "'\n"
	}
	for _, text := range []string{"\\set x x\n" + strings.Repeat("\\set x :x:x\n", 60), nested + ":" + strings.Repeat("a", 40)} {
		if _, problems := run(&File{Text: text}, nil); len(problems.Problems) != 1 || !strings.Contains(problems.Problems[0].Message, "limit of 16 MiB") {
			t.Errorf("got %v", problems)
		}
	}
}
