package emit

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

//go:embed core
var coreFiles embed.FS

// coreVersion is the version of the trellis schema. It rises with every released
// change to core/: an install upgrades an older schema and leaves a newer one alone.
const coreVersion = 2

// migrations[i] turns what version i stores into what version i+1 does.
var migrations = [coreVersion]string{format(1), format(2)}

// modules are the folders of routines. Each calls only those before it, and every upgrade replaces them whole.
var modules = []string{"base", "capture", "paging", "recovery", "deployment", "worker", "commands"}

// format returns the statements of one version's migration, in the order of their files' names.
func format(version int) string {
	paths, _ := fs.Glob(coreFiles, fmt.Sprintf("core/formats/%d/*.sql", version))
	var sql strings.Builder
	for _, path := range paths {
		sql.WriteString(coreFile(path))
	}
	return sql.String()
}

// routineFiles lists a module's files in the order of its module.txt, as SQL-standard bodies are bound at once.
func routineFiles(module string) []string {
	list, _ := coreFiles.ReadFile("core/" + module + "/module.txt")
	var paths []string
	for line := range strings.Lines(string(list)) {
		if !strings.HasPrefix(line, "#") {
			paths = append(paths, "core/"+module+"/"+strings.TrimSpace(line))
		}
	}
	return paths
}

// queueInstalls makes installs and uninstalls take turns.
const queueInstalls = "PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);"

// requireOwner says who has to run the file, where PostgreSQL would only deny access to a schema.
const requireOwner = `IF NOT pg_catalog.pg_has_role((SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname = 'trellis'), 'USAGE') THEN
  RAISE insufficient_privilege USING
    MESSAGE = 'the views of this database are maintained by role ' || (SELECT nspowner::regrole FROM pg_catalog.pg_namespace WHERE nspname = 'trellis'),
    HINT = 'Run this as that role. It must own the tables that the views read, or be a member of their owners.';
END IF;`

// Core returns the part of every install.sql that all views share: the trellis schema.
func Core() string { return core(migrations[:]) }

func core(migrations []string) string {
	var sql strings.Builder
	fmt.Fprintf(&sql, `-- The trellis schema, version %[1]d. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer := 0;
  search_path constant text := pg_catalog.current_setting('search_path');
  role constant text := pg_catalog.current_setting('role');
BEGIN
%[2]s
%[3]s
IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = 'format_version' AND pronamespace = pg_catalog.to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
IF installed >= %[1]d THEN
  RETURN;
END IF;
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'trellis' AND installed > 0;

`, len(migrations), queueInstalls, requireOwner)
	for version, migration := range migrations {
		fmt.Fprintf(&sql, "IF installed <= %d THEN\n%sEND IF;\n\n", version, migration)
	}
	for _, module := range modules {
		for _, path := range routineFiles(module) {
			sql.WriteString(coreFile(path) + "\n")
		}
	}
	fmt.Fprintf(&sql, `CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN %d;
PERFORM trellis.make_private('trellis');
PERFORM trellis.make_private('trellis_log') WHERE installed = 0;
PERFORM set_config('role', role, true), set_config('search_path', search_path, true);
END $trellis$;
`, len(migrations))
	return sql.String()
}

// coreFile runs a file through EXECUTE, as early releases of PostgreSQL 15 cannot read BEGIN ATOMIC inside PL/pgSQL.
func coreFile(path string) string {
	text, _ := coreFiles.ReadFile(path) // a test installs the result, so a wrong name cannot pass
	return "EXECUTE $file$\n" + string(text) + "$file$;\n"
}
