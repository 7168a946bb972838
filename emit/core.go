package emit

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed core/*.sql
var coreFiles embed.FS

// coreVersion is the version of the trellis schema. It rises with every released
// change to core/: an install upgrades an older schema and leaves a newer one alone.
const coreVersion = 1

// migrations[i] turns what version i stores into what version i+1 does.
var migrations = [coreVersion]string{"storage"}

// routines are replaced whole by every upgrade, in this order, as SQL-standard bodies are bound at once.
var routines = []string{
	"values", "basics", "capture", "append", "log", "images", "plans", "page", "build", "quarantine", "recompute",
	"audit", "verify", "tidy", "target", "install", "step", "status", "commands",
}

// queueInstalls makes installs and uninstalls take turns.
const queueInstalls = "PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);"

// Core returns the part of every install.sql that all views share: the trellis schema.
func Core() string {
	var sql strings.Builder
	fmt.Fprintf(&sql, `-- The trellis schema, version %[1]d. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer := 0;
  search_path constant text := pg_catalog.current_setting('search_path');
BEGIN
%[2]s
IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = 'format_version' AND pronamespace = pg_catalog.to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
IF installed >= %[1]d THEN
  RETURN;
END IF;
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

`, coreVersion, queueInstalls)
	for version, name := range migrations {
		fmt.Fprintf(&sql, "IF installed <= %d THEN\n%sEND IF;\n\n", version, coreFile(name))
	}
	for _, name := range routines {
		sql.WriteString(coreFile(name) + "\n")
	}
	fmt.Fprintf(&sql, `CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN %d;
PERFORM trellis.make_private('trellis'), trellis.make_private('trellis_log');
PERFORM set_config('search_path', search_path, true);
END $trellis$;
`, coreVersion)
	return sql.String()
}

// coreFile runs a file through EXECUTE, as early releases of PostgreSQL 15 cannot read BEGIN ATOMIC inside PL/pgSQL.
func coreFile(name string) string {
	text, _ := coreFiles.ReadFile("core/" + name + ".sql") // a test installs the result, so a wrong name cannot pass
	return "EXECUTE $file$\n" + string(text) + "$file$;\n"
}
