// Package migrate knows how migration tools order their files, and which parts of a file go up.
package migrate

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Folder is the migrations of a folder.
type Folder struct {
	// Files are the paths of the SQL files that migrate up, in the order in which they run.
	Files []string
	// Code lists the migrations that are programs, whose DDL cannot be read.
	Code []string
}

var (
	versionPattern = regexp.MustCompile(`^([0-9]{4}-[0-9]{2}-[0-9]{2}-[0-9]{6}|[0-9]+)`)
	flywayPattern  = regexp.MustCompile(`^(?:([VUB])([0-9]+(?:[._][0-9]+)*)(?:__.*)?|R__.*)\.sql$`)
	codePattern    = regexp.MustCompile(`^V?[0-9][0-9.]*_.*\.(go|java|kt|rb|exs|py|js|ts)$`)
	downPattern    = regexp.MustCompile(`(?i)(^|\.)(down|rollback|undo)\.sql$`)
	dbmatePattern  = regexp.MustCompile(`(?m)^--\s*migrate:up`)
)

// Read lists the migrations in dir.
func Read(dir string) (Folder, error) {
	names, err := list(dir)
	if err != nil {
		return Folder{}, err
	}
	var folder Folder
	var scripts []string
	for _, name := range names {
		switch base := path.Base(name); {
		case codePattern.MatchString(base):
			folder.Code = append(folder.Code, filepath.Join(dir, name))
		case strings.EqualFold(path.Ext(base), ".sql") && !downPattern.MatchString(base):
			scripts = append(scripts, name)
		}
	}
	if len(scripts) == 0 {
		return Folder{}, fmt.Errorf("%s holds no .sql file", dir)
	}
	for _, name := range order(dir, scripts) {
		folder.Files = append(folder.Files, filepath.Join(dir, name))
	}
	return folder, nil
}

// list returns the files under dir that are not hidden, with slashes.
func list(dir string) ([]string, error) {
	var names []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case err != nil:
			return fmt.Errorf("reading %s: %w", dir, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir():
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

func order(dir string, names []string) []string {
	if flyway := keep(names, func(name string) bool { return flywayPattern.MatchString(path.Base(name)) }); len(flyway) > 0 {
		return flywayOrder(flyway)
	}
	// Prisma keeps each migration in a folder of its own, and runs them by name.
	if nested := keep(names, func(name string) bool { return strings.HasSuffix(name, "/migration.sql") }); len(nested) > 0 {
		return nested
	}
	// The other tools do not look into subfolders.
	if top := keep(names, func(name string) bool { return path.Dir(name) == "." && version(name) != "" }); len(top) > 0 {
		names = keep(names, func(name string) bool { return path.Dir(name) == "." })
		if strings.HasSuffix(filepath.ToSlash(filepath.Clean(dir)), "supabase/migrations") {
			return top
		}
		// dbmate goes by name too. An unreadable file is reported when its turn comes.
		if first, err := os.ReadFile(filepath.Join(dir, top[0])); err == nil && dbmatePattern.Match(first) {
			return top
		}
	}
	slices.SortStableFunc(names, func(a, b string) int {
		return slices.CompareFunc(strings.Split(a, "/"), strings.Split(b, "/"), compareNames)
	})
	return names
}

func keep(names []string, match func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !match(name) })
}

// version returns a name's leading number. Diesel writes a date and time with dashes, and drops them to compare.
func version(name string) string { return strings.ReplaceAll(versionPattern.FindString(name), "-", "") }

// compareNames orders by leading number, and puts names without one last.
func compareNames(a, b string) int {
	x, y := version(a), version(b)
	if (x == "") != (y == "") {
		return cmp.Compare(y, x)
	}
	return cmp.Or(compareNumbers(x, y), cmp.Compare(a, b))
}

func compareNumbers(a, b string) int {
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// flywayOrder gives the latest baseline, the versions after it, and then the repeatable migrations.
func flywayOrder(names []string) []string {
	parts := func(name string) []string { return flywayPattern.FindStringSubmatch(path.Base(name)) }
	byVersion := func(a, b string) int {
		numbers := func(name string) []string { return strings.Split(strings.ReplaceAll(parts(name)[2], "_", "."), ".") }
		return cmp.Or(slices.CompareFunc(numbers(a), numbers(b), compareNumbers), cmp.Compare(parts(b)[1], parts(a)[1]))
	}
	versioned := keep(names, func(name string) bool { return parts(name)[1] == "V" || parts(name)[1] == "B" })
	slices.SortStableFunc(versioned, byVersion)
	for i, name := range slices.Backward(versioned) {
		if parts(name)[1] == "B" {
			versioned = versioned[i:]
			break
		}
	}
	repeatable := keep(names, func(name string) bool { return parts(name)[1] == "" })
	slices.SortStableFunc(repeatable, func(a, b string) int { return cmp.Compare(path.Base(a), path.Base(b)) })
	return append(versioned, repeatable...)
}
