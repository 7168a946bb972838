package migration

import (
	"fmt"
	"regexp"
	"strings"
)

// Tool is a migration tool's way to name and fence its files.
type Tool struct {
	name string
	// first is the version of the first migration in a folder; empty for a timestamp.
	first string
	// byName is set if the tool orders its files as text, where 10 comes before 9.
	byName bool
	// noBuild is set if the tool runs all migrations in one transaction, which leaves no place for a build.
	noBuild bool
	// buildsInline is set if a migration can go on after its transaction. Otherwise the build is a migration of its own.
	buildsInline bool
	// directive matches a line that the tool would obey, wherever it stands.
	directive *regexp.Regexp
	// fenced is set if such a line ends the up part of a file.
	fenced bool
	// open reads a folder that may not exist yet.
	open func(dir string) (layout, error)
}

// script is one migration, before a tool's names and fences.
type script struct {
	// title follows the version in the migration's name.
	title    string
	up, down statements
	// upBuild and downBuild follow the transactions of up and down.
	upBuild, downBuild statements
	// alone is set if up is one statement that must not run in a transaction.
	alone bool
}

// statements are pieces of SQL, each with its comments and a final newline.
type statements []string

func (s statements) text() string {
	if len(s) == 0 {
		return "-- There is nothing to undo.\n"
	}
	return strings.Join(s, "\n")
}

// transaction is for the tools that may run each statement by itself.
func (s statements) transaction() string { return "BEGIN;\n" + s.text() + "COMMIT;\n" }

var tools = []Tool{
	{
		name: "goose", first: "00001", buildsInline: true, open: flat(".sql", gooseFiles),
		directive: regexp.MustCompile(`(?m)^\s*--.*\+goose.*`), fenced: true,
	},
	{name: "golang-migrate", first: "000001", open: flat(".up.sql", golangMigrateFiles)},
	{
		name: "dbmate", byName: true, open: flat(".sql", dbmateFiles),
		directive: regexp.MustCompile(`(?m)^--\s*migrate:(up|down).*`), fenced: true,
	},
	{name: "sql", first: "0001", open: flat(".sql", plainFiles)},
	{name: "supabase", byName: true, open: flat(".sql", supabaseFiles)},
	{name: "prisma", byName: true, open: nested(prismaFiles)},
	{name: "drizzle", first: "0000", noBuild: true, directive: regexp.MustCompile(breakpoint), open: openDrizzle},
	{name: "flyway", first: "1", open: openFlyway},
}

// Names lists the tools that ToolNamed knows.
func Names() []string {
	var names []string
	for _, tool := range tools {
		names = append(names, tool.name)
	}
	return names
}

// ToolNamed returns the tool of that name.
func ToolNamed(name string) (Tool, error) {
	for _, tool := range tools {
		if tool.name == name {
			return tool, nil
		}
	}
	return Tool{}, fmt.Errorf("unknown migration tool %q: choose one of %s", name, strings.Join(Names(), ", "))
}

// refuseDirectives fails if the tool would cut a view's SQL at one of its lines.
func (t Tool) refuseDirectives(s script) error {
	if t.directive == nil {
		return nil
	}
	if line := t.directive.FindString(s.up.text() + s.down.text()); line != "" {
		return fmt.Errorf("%s would take the line %q of a view for its own; reword it", t.name, strings.TrimSpace(line))
	}
	return nil
}

// upPart cuts text, which starts within the up part of a file, at that part's end.
func (t Tool) upPart(text string) string {
	if t.fenced {
		if at := t.directive.FindStringIndex(text); at != nil {
			return text[:at[0]]
		}
	}
	return text
}

func gooseFiles(s script) map[string]string {
	builds := len(s.upBuild)+len(s.downBuild) > 0
	block := func(sql string) string { return "-- +goose StatementBegin\n" + sql + "-- +goose StatementEnd\n" }
	part := func(sql, build statements) string {
		switch {
		case len(sql) == 0:
			return sql.text()
		case !builds:
			return block(sql.text())
		case len(build) == 0:
			return block(sql.transaction())
		}
		return block(sql.transaction()) + "\n" + block(build.text())
	}
	text := "-- +goose Up\n" + part(s.up, s.upBuild) + "\n-- +goose Down\n" + part(s.down, s.downBuild)
	if builds {
		text = "-- +goose NO TRANSACTION\n" + text
	}
	return map[string]string{".sql": text}
}

// golang-migrate sends a file as one query, which PostgreSQL makes a transaction if it has several statements.
func golangMigrateFiles(s script) map[string]string {
	return map[string]string{".up.sql": s.up.text(), ".down.sql": s.down.text()}
}

func dbmateFiles(s script) map[string]string {
	open := "-- migrate:up\n"
	if s.alone {
		open = "-- migrate:up transaction:false\n"
	}
	return map[string]string{".sql": open + s.up.text() + "\n-- migrate:down\n" + s.down.text()}
}

// A runner of plain files would run a down file too, so there is none.
func plainFiles(s script) map[string]string {
	if s.alone {
		return map[string]string{".sql": s.up.text()}
	}
	return map[string]string{".sql": s.up.transaction()}
}

// Supabase sends a file's statements as one pipeline: a transaction, but one that its first statement may commit.
func supabaseFiles(s script) map[string]string { return map[string]string{".sql": s.up.text()} }

// Prisma never runs down.sql, but its manual has users keep one there for "prisma db execute".
func prismaFiles(s script) map[string]string {
	if s.alone {
		return map[string]string{nestedFile: s.up.text()}
	}
	return map[string]string{nestedFile: s.up.transaction(), "/down.sql": s.down.transaction()}
}
