package emit

import (
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

//go:embed core
var coreFiles embed.FS

// FormatVersion is the version of the trellis schema that [Core] installs, which trellis.format_version() returns.
// It rises with every release that changes that schema.
const FormatVersion = 2

// migrations[i] turns what version i stores into what version i+1 does.
var migrations = [FormatVersion]string{format(1), format(2)}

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

// queueInstalls makes installs, upgrades and uninstalls take turns. Format 1 has only an advisory lock for that, which
// any role can take, so nothing waits for it in a later format or before the first install. There CREATE SCHEMA queues.
// Like requireOwner it may run on the caller's search path.
const queueInstalls = `IF pg_catalog.to_regnamespace('trellis') IS NULL THEN
  PERFORM pg_catalog.pg_try_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);
ELSIF NOT ` + hasInstallQueue + ` THEN
  PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);
END IF;
IF ` + hasInstallQueue + ` THEN
  BEGIN
    PERFORM trellis.queue_install();
  EXCEPTION WHEN undefined_table OR invalid_schema_name OR insufficient_privilege THEN
    NULL;  -- the last view has been uninstalled meanwhile, or this role is about to be refused
  END;
END IF;`

const hasInstallQueue = `EXISTS (
  SELECT FROM pg_catalog.pg_class
  WHERE relname OPERATOR(pg_catalog.=) 'install_queue' AND relnamespace OPERATOR(pg_catalog.=) pg_catalog.to_regnamespace('trellis')
)`

// requireOwner says who has to run the file, where PostgreSQL would only deny access to a schema.
const requireOwner = `IF NOT pg_catalog.pg_has_role(` + schemaOwner + `, 'USAGE') THEN
  RAISE insufficient_privilege USING
    MESSAGE = pg_catalog.format('the views of this database are maintained by role %I', pg_catalog.pg_get_userbyid(
      ` + schemaOwner + `)),
    HINT = 'Run this as that role. It must own the tables that the views read, or be a member of their owners.';
END IF;`

const schemaOwner = "(SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname OPERATOR(pg_catalog.=) 'trellis')"

// Core returns the part of every install.sql that all views share: the trellis schema.
// It installs the schema, upgrades an older version of it, and leaves any other alone.
func Core() string { return core(migrations[:], 0) }

// Upgrade returns SQL that upgrades an older trellis schema as [Core] does, but installs none where there is none.
// It is to be run in one transaction. Installed views keep their SQL and their rows.
func Upgrade() string { return core(migrations[:], 1) }

// coreBlock is the statement that brings the schema to a version. An attempt that cannot get a lock is undone
// whole, so that nothing is held while it waits to try again.
const coreBlock = `-- The trellis schema, version {{.Version}}. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer;
  attempt integer := 0;
  deadline timestamptz;
  role constant text := pg_catalog.current_setting('role');
  search_path constant text := pg_catalog.current_setting('search_path');
  messages constant text := pg_catalog.current_setting('client_min_messages');
  lock_timeout constant text := pg_catalog.current_setting('lock_timeout');
  jit constant text := pg_catalog.current_setting('jit');
BEGIN
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
SET LOCAL jit = off;
LOOP
BEGIN
installed := 0;
{{.QueueInstalls}}
{{.RequireOwner}}
IF EXISTS (SELECT FROM pg_proc WHERE proname = 'format_version' AND pronamespace = to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
EXIT WHEN installed < {{.Oldest}} OR installed >= {{.Version}};
CONTINUE WHEN installed = 1 AND NOT pg_try_advisory_xact_lock(hashtext('trellis'), 0);  -- it was installed after the look above

IF installed > 0 THEN
deadline := coalesce(deadline, clock_timestamp() + interval '1 minute');
PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'trellis';
CREATE SCHEMA trellisc_upgrade;
{{.Upgrade -}}
PERFORM trellisc_upgrade.prepare('{{.Interface}}', deadline);
SET LOCAL lock_timeout = '50ms';
END IF;

{{range $version, $migration := .Migrations -}}
IF installed <= {{$version}} THEN
{{$migration}}END IF;

{{end -}}
{{.Routines -}}
CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN {{.Version}};
IF installed > 0 THEN
  PERFORM trellisc_upgrade.finish();
  DROP SCHEMA trellisc_upgrade CASCADE;
ELSE
  PERFORM trellis.make_private('trellis'), trellis.make_private('trellis_log');
END IF;
EXIT;

EXCEPTION
WHEN unique_violation OR duplicate_schema THEN
  -- Another first install may have come in between.
  IF installed > 0 OR NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'format_version' AND pronamespace = to_regnamespace('trellis')) THEN
    RAISE;
  END IF;
WHEN lock_not_available OR deadlock_detected THEN
  IF installed = 0 THEN
    RAISE;
  ELSIF clock_timestamp() >= deadline THEN
    RAISE lock_not_available USING
      MESSAGE = 'could not upgrade the trellis schema: ' || SQLERRM,
      HINT = 'A build or a long transaction is using a view or one of its tables. Try again when it has ended.';
  END IF;
  attempt := attempt + 1;
  PERFORM pg_sleep(least(0.05 * attempt, 1));
END;
END LOOP;
PERFORM set_config('role', role, true), set_config('client_min_messages', messages, true), set_config('lock_timeout', lock_timeout, true),
  set_config('jit', jit, true), set_config('search_path', search_path, true);
END $trellis$;
`

var coreTemplate = template.Must(template.New("core").Parse(coreBlock))

// core returns the statement that brings a schema of the oldest version or a later one, where 0 is none, through all migrations.
func core(migrations []string, oldest int) string {
	var sql strings.Builder
	err := coreTemplate.Execute(&sql, struct {
		Version, Oldest                                           int
		Migrations                                                []string
		RequireOwner, QueueInstalls, Interface, Upgrade, Routines string
	}{
		Version: len(migrations), Oldest: oldest, Migrations: migrations,
		RequireOwner: requireOwner, QueueInstalls: queueInstalls,
		Interface: "{" + strings.Join(interfaceRoutines(len(migrations)-1), ",") + "}",
		Upgrade:   routines("upgrade"), Routines: routines(modules...),
	})
	if err != nil {
		panic(err) // only a mistake in coreBlock can fail it
	}
	return sql.String()
}

func routines(modules ...string) string {
	var sql strings.Builder
	for _, module := range modules {
		for _, path := range routineFiles(module) {
			sql.WriteString(coreFile(path) + "\n")
		}
	}
	return sql.String()
}

var interfaceRoutine = regexp.MustCompile(`(?m)^(?:function|procedure|aggregate) (\w+)\(`)

// interfaceRoutines names the routines that the versions up to this one have promised to keep.
func interfaceRoutines(version int) []string {
	var names []string
	for ; version > 0; version-- {
		list, _ := coreFiles.ReadFile(fmt.Sprintf("core/interface/%d.txt", version))
		for _, match := range interfaceRoutine.FindAllSubmatch(list, -1) {
			names = append(names, string(match[1]))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// coreFile runs a file through EXECUTE, as early releases of PostgreSQL 15 cannot read BEGIN ATOMIC inside PL/pgSQL.
func coreFile(path string) string {
	text, _ := coreFiles.ReadFile(path) // a test installs the result, so a wrong name cannot pass
	return "EXECUTE $file$\n" + string(text) + "$file$;\n"
}
