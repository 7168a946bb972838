package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// BinVariable is the environment variable that names a folder of PostgreSQL programs.
const BinVariable = "TRELLISC_PG_BIN"

// AnyVersion asks Find for any supported major version.
const AnyVersion = 0

const (
	oldestVersion = 15
	newestVersion = 18
)

// usualFolders is where Debian, RHEL, source builds, Homebrew, MacPorts and Postgres.app put the programs.
var usualFolders = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/local/pgsql/bin",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	"/opt/local/lib/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
}

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// Find returns a folder that holds the server programs of a major version of PostgreSQL.
// If the machine has none it installs them, telling progress, which may be nil.
func Find(ctx context.Context, major int, progress func(string)) (string, error) {
	if major != AnyVersion && !supported(major) {
		return "", fmt.Errorf("PostgreSQL %d is not supported: use %d to %d", major, oldestVersion, newestVersion)
	}
	if bin := os.Getenv(BinVariable); bin != "" {
		found := versionIn(ctx, bin)
		if !supported(found) {
			return "", fmt.Errorf("%s is %q, which does not hold the initdb and postgres programs of PostgreSQL %d to %d",
				BinVariable, bin, oldestVersion, newestVersion)
		}
		if major == AnyVersion || major == found {
			return filepath.Abs(bin)
		}
	}
	bin, err := postgres(major).obtain(ctx, progress)
	if err != nil {
		return "", fmt.Errorf("%w\nInstall PostgreSQL %d to %d, and set %s to its bin folder if that is not on PATH",
			err, oldestVersion, newestVersion, BinVariable)
	}
	return bin, nil
}

// FindPgBouncer returns the path of pgbouncer, installing it if the machine has none.
func FindPgBouncer(ctx context.Context, progress func(string)) (string, error) {
	const name = "pgbouncer"
	bin, err := software{
		name: name, conda: name, debian: [][]string{{name}}, brew: name,
		folders: func(context.Context) []string {
			return append(onPath(name), "/usr/sbin", "/opt/homebrew/bin", "/usr/local/bin")
		},
		usable: func(ctx context.Context, bin string) bool {
			return exec.CommandContext(ctx, filepath.Join(bin, name), "--version").Run() == nil
		},
	}.obtain(ctx, progress)
	if err != nil {
		return "", err
	}
	return filepath.Join(bin, name), nil
}

// FindWithPlpgsqlCheck is Find for a server of any version that has the extension plpgsql_check.
func FindWithPlpgsqlCheck(ctx context.Context, progress func(string)) (string, error) {
	return withExtension("plpgsql_check", "plpgsql-check").obtain(ctx, progress)
}

// FindWithPgCron is Find for a server of any version that has the extension pg_cron.
func FindWithPgCron(ctx context.Context, progress func(string)) (string, error) {
	return withExtension("pg_cron", "cron").obtain(ctx, progress)
}

// withExtension is a server with an extension, which Debian packages as postgresql-VERSION-debianName.
func withExtension(name, debianName string) software {
	server := postgres(AnyVersion)
	wanted := software{
		name: name, folders: server.folders,
		usable: func(ctx context.Context, bin string) bool {
			share, err := output(exec.CommandContext(ctx, filepath.Join(bin, "pg_config"), "--sharedir"))
			if err == nil {
				_, err = os.Stat(filepath.Join(share, "extension", name+".control"))
			}
			return err == nil && server.usable(ctx, bin)
		},
	}
	for _, names := range server.debian {
		wanted.debian = append(wanted.debian, append(names, names[0]+"-"+debianName))
	}
	return wanted
}

func postgres(major int) software {
	wanted := software{
		name:    "postgresql",
		conda:   fmt.Sprintf("postgresql>=%d,<%d", oldestVersion, newestVersion+1),
		brew:    fmt.Sprintf("postgresql@%d", newestVersion),
		folders: postgresFolders,
		usable: func(ctx context.Context, bin string) bool {
			found := versionIn(ctx, bin)
			return supported(found) && (major == AnyVersion || major == found)
		},
	}
	for version := newestVersion; version >= oldestVersion; version-- {
		if major == AnyVersion || major == version {
			wanted.debian = append(wanted.debian, []string{fmt.Sprintf("postgresql-%d", version), fmt.Sprintf("postgresql-client-%d", version)})
		}
	}
	if major != AnyVersion {
		wanted.name = fmt.Sprintf("postgresql-%d", major)
		wanted.conda = fmt.Sprintf("postgresql=%d", major)
		wanted.brew = fmt.Sprintf("postgresql@%d", major)
		wanted.condaLast = major == oldestVersion // it has no ICU
	}
	return wanted
}

func postgresFolders(ctx context.Context) []string {
	folders := onPath("initdb")
	if bin, err := output(exec.CommandContext(ctx, "pg_config", "--bindir")); err == nil {
		folders = append(folders, bin)
	}
	for _, pattern := range usualFolders {
		folders = append(folders, newestFirst(pattern)...)
	}
	return folders
}

// onPath lists the folders on PATH that hold a program, following links to where its siblings are.
func onPath(program string) []string {
	var folders []string
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if path, err := filepath.EvalSymlinks(filepath.Join(folder, program)); err == nil && filepath.IsAbs(path) {
			folders = append(folders, filepath.Dir(path))
		}
	}
	return folders
}

func newestFirst(pattern string) []string {
	matches, _ := filepath.Glob(pattern) // A malformed pattern matches nothing.
	slices.Reverse(matches)
	return matches
}

// versionIn is the major version of the server in a folder, or 0 if it holds none, as client packages do.
func versionIn(ctx context.Context, bin string) int {
	if _, err := os.Stat(filepath.Join(bin, "initdb")); err != nil {
		return 0
	}
	printed, err := output(exec.CommandContext(ctx, filepath.Join(bin, "postgres"), "--version"))
	match := versionPattern.FindStringSubmatch(printed)
	if err != nil || match == nil {
		return 0
	}
	major, _ := strconv.Atoi(match[1])
	return major
}

func supported(major int) bool { return oldestVersion <= major && major <= newestVersion }
