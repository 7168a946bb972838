package golden_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// The core's interface is what code outside the trellis schema uses of it. Each version lists its additions in a file.
const (
	interfaceDir    = "../emit/core/interface"
	interfaceHeader = "# What this version adds to the interface. `make golden` writes it, until the version is released.\n"
)

// member is a routine of the trellis schema, or a column of one of its types, views or tables.
type member struct {
	Object string
	// TableColumn is set for a table, as only some of its columns are part of the interface.
	TableColumn string
	Line        string
	// Writes is set for a volatile routine. No view's definition holds one, so an upgrade can replace it by another.
	Writes bool
}

const membersSQL = `
	SELECT object, table_column, line, writes FROM (
	  SELECT 0 AS kind, 0 AS place, proname AS object, '' AS table_column, provolatile = 'v' AS writes,
	    format('%s %s(%s)%s', CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END, proname,
	      pg_get_function_arguments(oid), ' RETURNS ' || pg_get_function_result(oid)) AS line
	  FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace
	  UNION ALL
	  -- Programs read a view or a result by position too.
	  SELECT 1, attnum, relname, CASE WHEN relkind = 'r' THEN attname ELSE '' END, false,
	    format('column %s.%s %s%s', relname, attname, format_type(atttypid, atttypmod), CASE WHEN relkind <> 'r' THEN ' at ' || attnum END)
	  FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
	  WHERE relnamespace = 'trellis'::regnamespace AND relkind IN ('r', 'v', 'c')) AS m
	ORDER BY kind, object, place, line COLLATE "C"`

func members(t *testing.T, core string) []member {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, core)
	rows, _ := db.Pool.Query(t.Context(), membersSQL) // Collecting reports the error.
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[member])
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// keeps reports whether whatever relied on a line of the interface can rely on this member.
func (m member) keeps(line string) bool {
	if m.Line == line {
		return true
	}
	parameters, result, _ := strings.Cut(line, ") RETURNS ")
	if result == "" {
		parameters = strings.TrimSuffix(line, ")")
	} else {
		result = " RETURNS " + result
	}
	// PostgreSQL requires a default of every parameter that follows one with a default.
	extended := regexp.QuoteMeta(parameters) + `(, )?(IN )?\w+ [^,]+ DEFAULT .*\)` + regexp.QuoteMeta(result)
	return m.Writes && regexp.MustCompile("^"+extended+"$").MatchString(m.Line) &&
		(strings.HasSuffix(parameters, "(") || strings.HasPrefix(m.Line, parameters+", "))
}

func TestWhatKeepsALineOfTheInterface(t *testing.T) {
	const line = "function f(a integer) RETURNS text"
	for m, want := range map[member]bool{
		{Line: line}: true,
		{Line: "function f(a integer, b text DEFAULT ''::text) RETURNS text", Writes: true}:     true,
		{Line: "function f(a integer, b text DEFAULT ''::text) RETURNS text"}:                   false,
		{Line: "function f(a integer, b text, c text DEFAULT NULL) RETURNS text", Writes: true}: false,
		{Line: "function f(b integer) RETURNS text", Writes: true}:                              false,
		{Line: "function f(a integer) RETURNS name", Writes: true}:                              false,
	} {
		if m.keeps(line) != want {
			t.Errorf("%+v: got %t", m, !want)
		}
	}
}

func TestInterface(t *testing.T) {
	t.Parallel()
	present := members(t, emit.Core())
	var promised []string
	for version := 1; version < emit.FormatVersion; version++ {
		for line := range strings.Lines(read(t, interfaceDir, fmt.Sprint(version, ".txt"))) {
			if !strings.HasPrefix(line, "#") {
				promised = append(promised, strings.TrimSpace(line))
			}
		}
	}

	t.Run("keeps what was released", func(t *testing.T) {
		released := members(t, read(t, "../internal/suites/upgrade/testdata/release1", "core.sql"))
		for _, line := range promised {
			if !slices.ContainsFunc(present, func(m member) bool { return m.keeps(line) }) {
				t.Errorf("the core has lost: %s", line)
			}
			if strings.Contains(read(t, interfaceDir, "1.txt"), line) && !slices.ContainsFunc(released, func(m member) bool { return m.Line == line }) {
				t.Errorf("1.txt has been edited, as release 1 did not have: %s", line)
			}
		}
	})

	t.Run("lists what is used", func(t *testing.T) {
		users, added := usersOfTheCore(t), interfaceHeader
		for _, m := range present {
			column := regexp.MustCompile(`\b` + m.TableColumn + `\b`)
			if slices.ContainsFunc(users[m.Object], column.MatchString) && !slices.Contains(promised, m.Line) {
				added += m.Line + "\n"
			}
		}
		assert(t, interfaceDir, fmt.Sprint(emit.FormatVersion, ".txt"), added)
	})
}

var (
	goComment = regexp.MustCompile(`(?m)^\s*//.*`)
	// The compiler's scalar package names the core's functions without their schema.
	coreName = regexp.MustCompile(`\btrellis\.(\w+)|\b(?:Helper|Trellis)\("(\w+)"`)
)

// usersOfTheCore returns the product's Go code that prints or sends each name of the trellis schema.
func usersOfTheCore(t *testing.T) map[string][]string {
	users := map[string][]string{}
	for _, root := range []string{"../cmd", "../compiler", "../emit", "../ir", "../runtime"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				code := goComment.ReplaceAllString(read(t, ".", path), "")
				for _, match := range coreName.FindAllStringSubmatch(code, -1) {
					users[match[1]+match[2]] = append(users[match[1]+match[2]], code)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return users
}
