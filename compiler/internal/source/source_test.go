package source

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v5"
	"golang.org/x/text/encoding"
	wide "golang.org/x/text/encoding/unicode"

	"github.com/trellisc/trellisc/compiler/internal/diag"
)

func encode(t *testing.T, to encoding.Encoding, text string) string {
	t.Helper()
	encoded, err := to.NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestDecodeGivesTheSameText(t *testing.T) {
	const clean = "-- größe\nSELECT 'a\nb', '😀';\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, data := range map[string]string{
		"BOM":            byteOrderMark + clean,
		"two BOMs":       byteOrderMark + byteOrderMark + clean,
		"CRLF":           crlf,
		"CR":             strings.ReplaceAll(clean, "\n", "\r"),
		"mixed":          strings.Replace(clean, "\n", "\r\n", 1),
		"Ctrl-Z":         crlf + "\x1a",
		"UTF-16LE":       encode(t, wide.UTF16(wide.LittleEndian, wide.UseBOM), crlf),
		"UTF-16BE":       encode(t, wide.UTF16(wide.BigEndian, wide.UseBOM), clean),
		"UTF-16LE, bare": encode(t, wide.UTF16(wide.LittleEndian, wide.IgnoreBOM), clean),
		"UTF-16BE, bare": encode(t, wide.UTF16(wide.BigEndian, wide.IgnoreBOM), crlf),
	} {
		if file, problem := Decode("f", []byte(data)); problem != nil || file.Text != clean {
			t.Errorf("%s: got %q, %v", name, file.Text, problem)
		}
	}
}

func TestDecodeKeepsWhatIsData(t *testing.T) {
	for data, want := range map[string]string{
		"SELECT\n'a\r\nb';\n":                        "SELECT\n'a\r\nb';\n",
		"SELECT\r\n'a\r\r\nb';\r\n":                  "SELECT\n'a\r\nb';\n",
		"\xff\xfe'\x00\xfd\xff'\x00":                 "'\uFFFD'",
		"\xef\xbb\xbf'caf\xe9'":                      "'caf\xe9'",
		"SELECT 1 -- caf\xe9\n":                      "SELECT 1 -- caf\uFFFD\n",
		"SET client_encoding = 'LATIN1';\n'caf\xe9'": "SET client_encoding = 'LATIN1';\n'café'",
	} {
		if file, problem := Decode("f", []byte(data)); problem != nil || file.Text != want {
			t.Errorf("%q: got %q, %v", data, file.Text, problem)
		}
	}
}

func TestDecodeRefusesWhatIsNotText(t *testing.T) {
	for data, want := range map[string]string{
		"SELECT 1;\x00":      "NUL",
		"PGDMP\x01\x0e\x00":  "pg_dump archive",
		"\x1f\x8b\x08\x00":   "compressed",
		"\xff\xfeS\x00E":     "UTF-16",
		"\xff\xfe\x00\xd8ab": "UTF-16",
	} {
		if _, problem := Decode("f", []byte(data)); problem == nil || !strings.Contains(problem.Message, want) {
			t.Errorf("%q: got %v, want %q", data, problem, want)
		}
	}
}

var splits = map[string][]string{
	"a; b":                               {"a", "b"},
	" ;; -- x;\n a /* ; /* ; */ ; */ b;": {"a /* ; /* ; */ ; */ b"},
	"a -- last":                          {"a"},
	`a ';''', ";"""; b`:                  {`a ';''', ";"""`, "b"},
	`a '\'; b`:                           {`a '\'`, "b"},
	`a E'\';'; b`:                        {`a E'\';'`, "b"},
	"a E'x'\n'\\';'; b":                  {"a E'x'\n'\\';'", "b"},
	`a date'\'; b`:                       {`a date'\'`, "b"},
	"a $$;$$ $x$ $$; $x$; b":             {"a $$;$$ $x$ $$; $x$", "b"},
	"a$b$ $1; c$b$":                      {"a$b$ $1", "c$b$"},
	"a (b; c":                            {"a (b", "c"},
	"BEGIN; a; END;":                     {"BEGIN", "a", "END"},
	"a;" + byteOrderMark + "b":           {"a", "b"},
	"CREATE RULE r DO (a; b); c":         {"CREATE RULE r DO (a; b)", "c"},
	"\\restrict x'y\na;\n\\unrestrict":   {`\restrict x'y`, "a", `\unrestrict`},
	"a \\gset\nb":                        {"a", "b"},
	"a\n\\echo done":                     {"a"},
	"a \\ b; c":                          {`a \ b`, "c"},
	"COPY t FROM stdin;\n';\n\\.\nb":     {"COPY t FROM stdin", "b"},
	"\\copy t from stdin\n';\n\\.\nb":    {`\copy t from stdin`, "b"},
	"CREATE FUNCTION f() BEGIN ATOMIC SELECT CASE WHEN a THEN t.end END AS end; b; END; c": {
		"CREATE FUNCTION f() BEGIN ATOMIC SELECT CASE WHEN a THEN t.end END AS end; b; END", "c",
	},
}

func TestSplit(t *testing.T) {
	for text, want := range splits {
		var got []string
		for _, statement := range (&File{Text: text}).Statements() {
			got = append(got, statement.Text())
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func parse(text string) *diag.Problem {
	_, problem := Statement{File: &File{Text: text}, End: len(text)}.Parse()
	return problem
}

func TestParseSaysWhereAndWhy(t *testing.T) {
	for _, c := range []struct{ text, at, says string }{
		{"SELECT 'é日本', FROM t", "FROM", "remove the comma"},
		{"SELECT (1", "", "close the open parenthesis"},
		{"SELECT 1 FROM t\nCREATE VIEW v", "CREATE", "semicolon"},
		{"SELECT\u00a01", "\u00a0", "non-breaking space"},
		{"SELECT 1 AS a\u200b", "\u200b", "invisible"},
		{"SELECT ‘a’", "‘", "straight quotes"},
		{"SELECT 'caf\xe9'", "\xe9", "not valid UTF-8"},
		{"SELECT 'a", "'", "never closed"},
		{"SELECT 1 /* a", "/", "never closed"},
		{"SELECT \x1b[31m1", "\x1b", "control character"},
		{"SELECT :'x'", ":'x'", "psql variable x has no value"},
		{"SELECT json_value(a, '$' RETURNING int)", "json_value", "newer than"},
	} {
		problem := parse(c.text)
		if problem == nil {
			t.Errorf("%q parses", c.text)
		} else if at := c.text[problem.Span.Start:problem.Span.End]; at != c.at || !strings.Contains(problem.Message+problem.Remedy, c.says) {
			t.Errorf("%q: got %+v at %q", c.text, problem, at)
		}
	}
	if problem := parse("SELECT 'a\u00a0‘b’' AS \"c\u00a0\", größe"); problem != nil {
		t.Errorf("quoted text is refused: %+v", problem)
	}
}

// nestings repeat their middle parts to make a tree of any height.
var nestings = [][4]string{
	{"SELECT 1", "+1", "", ""},
	{"SELECT ", "- ", "a", ""},
	{"SELECT ", "NOT ", "a", ""},
	{"SELECT 1", "::int", "", ""},
	{"SELECT a", " ISNULL", "", ""},
	{"SELECT a", " COLLATE c", "", ""},
	{"SELECT a", " AT TIME ZONE z", "", ""},
	{"SELECT a", " OPERATOR(+) 1", "", ""},
	{"SELECT a", " IN (1)", "", ""},
	{"SELECT a", " BETWEEN 1 AND 2 ISNULL", "", ""},
	{"SELECT 1", "+t.and", "", ""},
	{"SELECT 1", "+CASE WHEN a THEN t.end END", "", ""},
	{"SELECT 1, 2", " UNION SELECT 1, 2", "", ""},
	{"SELECT FROM t", " JOIN t ON a AND b", "", ""},
	{"SELECT ", "f(1, ", "1", ")"},
	{"SELECT ", "ARRAY[", "1", "]"},
	{"SELECT ", "(SELECT ", "1", ")"},
	{"SELECT ", "CASE WHEN a THEN ", "1", " END"},
	{"SELECT ", "(", "1", "+1+1)"},
	{"", "WITH a AS (", "SELECT", ") SELECT"},
}

func nest(parts [4]string, count int) string {
	return parts[0] + strings.Repeat(parts[1], count) + parts[2] + strings.Repeat(parts[3], count)
}

func TestDeepInputIsRefusedBeforeTheParser(t *testing.T) {
	for _, parts := range nestings {
		if problem := parse(nest(parts, 200)); problem != nil {
			t.Errorf("%q, 200 times: %+v", parts, problem)
		}
		for _, count := range []int{MaxDepth + 1, 30_000} {
			if problem := parse(nest(parts, count)); problem == nil || !strings.Contains(problem.Message, "limit of 1000 levels") {
				t.Errorf("%q, %d times: %+v", parts, count, problem)
			}
		}
	}
}

func TestTheParserSurvivesTheDeepestInputAllowed(t *testing.T) {
	for _, parts := range nestings {
		count := MaxDepth
		for deep := true; deep; _, deep = tooDeep(Lex(nest(parts, count))) {
			count = count * 19 / 20
		}
		if problem := parse(nest(parts, count)); problem != nil {
			t.Errorf("%q, %d times: %+v", parts, count, problem)
		}
	}
}

func TestLongListsAreNotDeep(t *testing.T) {
	for _, parts := range [][4]string{
		{"SELECT 1", ", a+1", "", ""},
		{"SELECT a=1", " OR a=1 AND b=2", "", ""},
		{"SELECT CASE", " WHEN a=1 THEN -1", " END", ""},
		{"VALUES (1)", ", (-1::int)", "", ""},
	} {
		if problem := parse(nest(parts, 3000)); problem != nil {
			t.Errorf("%q: %+v", parts, problem)
		}
	}
	if problem := parse("SELECT '" + strings.Repeat("a", MaxStatementSize) + "'"); problem == nil || !strings.Contains(problem.Message, "1 MiB") {
		t.Errorf("a statement over the size limit: %+v", problem)
	}
}

func TestExcerpt(t *testing.T) {
	long := strings.Repeat("x", 500)
	for _, c := range []struct{ text, want string }{
		{"a\n  b BAD c\nd", "b BAD c\n  ^~~"},
		{"a\tBAD", "a    BAD\n     ^~~"},
		{"'日本' BAD", "'日本' BAD\n       ^~~"},
		{"e\u0301 BAD", "e\u0301 BAD\n  ^~~"},
		{"\x1b[2J BAD \u202e\xff", "\\u001B[2J BAD \\u202E\\xFF\n          ^~~"},
		{long + "BAD" + long, "..." + long[:72] + "BAD" + long[:69] + "...\n" + strings.Repeat(" ", 75) + "^~~"},
	} {
		at := strings.Index(c.text, "BAD")
		if got := (&File{Text: c.text}).Excerpt(at, at+3); got != c.want {
			t.Errorf("%q:\n%s\nwant\n%s", c.text, got, c.want)
		}
	}
}

// FuzzStatements takes any bytes through all that stands before the parser, and then through the parser.
func FuzzStatements(f *testing.F) {
	for text := range splits {
		f.Add([]byte(text))
	}
	for _, parts := range nestings {
		f.Add([]byte(nest(parts, 3)))
	}
	f.Add([]byte("\xff\xfeS\x00;\x00"))
	f.Add([]byte("a\r\n'\xe9\r' -- \xe9\n\\"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, problem := Decode("f", data)
		if problem != nil {
			return
		}
		end := 0
		for _, statement := range file.Statements() {
			if statement.Start < end || statement.End <= statement.Start {
				t.Fatalf("statement at %d:%d follows one that ends at %d", statement.Start, statement.End, end)
			}
			end = statement.End
			if _, problem := statement.Parse(); problem != nil {
				excerpt := file.Excerpt(problem.Span.Start, problem.Span.End)
				if !utf8.ValidString(excerpt) || strings.ContainsFunc(strings.Replace(excerpt, "\n", "", 1), unicode.IsControl) {
					t.Fatalf("excerpt %q is not safe to print", excerpt)
				}
			}
		}
	})
}

// FuzzLexer checks that the lexer takes for code all that PostgreSQL's scanner
// does. Depth hidden in what it took for a string would reach the parser.
func FuzzLexer(f *testing.F) {
	for text := range splits {
		f.Add(text)
	}
	f.Add(`1e'\' ( ' 1.e'(' $1e'\'(' b'0''(' u&'\'( +--(` + "\n( +/*(*/(")
	f.Fuzz(func(t *testing.T, text string) {
		scanned, err := pg.Scan(text)
		if err != nil || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return
		}
		var got, want []int
		for _, token := range Lex(text) {
			if token.Is("(", ")", ";", ",") {
				got = append(got, token.Start)
			}
		}
		for _, token := range scanned.Tokens {
			if token.Token < 128 && strings.ContainsRune("();,", rune(token.Token)) {
				want = append(want, int(token.Start))
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%q: signs at %v, PostgreSQL has them at %v", text, got, want)
		}
	})
}
