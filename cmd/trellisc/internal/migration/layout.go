package migration

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
)

// layout is the migrations in a folder, as one tool keeps them.
type layout interface {
	// entries lists them in the order in which they run.
	entries() []entry
	// add returns the changes that append migrations, each under the version beside it.
	add(versions []string, scripts []script, now time.Time) ([]output.Change, error)
}

// entry is a file that takes up a version.
type entry struct {
	version string
	// up is the file's path if it is SQL that migrates up, and otherwise empty.
	up string
}

const nestedFile = "/migration.sql"

var versionedName = regexp.MustCompile(`^([0-9]+)`)

// numbered is a folder whose migrations are known by their names alone: VERSION_TITLE and a suffix.
type numbered struct {
	dir   string
	found []entry
	// files returns a migration's texts by suffix.
	files func(script) map[string]string
}

// flat opens a folder with a file for each migration.
func flat(upSuffix string, files func(script) map[string]string) func(string) (layout, error) {
	return func(dir string) (layout, error) {
		found, err := listNumbered(dir, func(file fs.DirEntry) (string, bool) {
			if strings.HasSuffix(file.Name(), upSuffix) {
				return filepath.Join(dir, file.Name()), !file.IsDir()
			}
			return "", !file.IsDir()
		})
		return numbered{dir, found, files}, err
	}
}

// nested opens a folder with a subfolder for each migration.
func nested(files func(script) map[string]string) func(string) (layout, error) {
	return func(dir string) (layout, error) {
		found, err := listNumbered(dir, func(file fs.DirEntry) (string, bool) {
			path := filepath.Join(dir, file.Name(), nestedFile)
			_, err := os.Stat(path)
			return path, err == nil
		})
		return numbered{dir, found, files}, err
	}
}

func listNumbered(dir string, examine func(fs.DirEntry) (up string, counts bool)) ([]entry, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var found []entry
	for _, file := range files {
		if up, counts := examine(file); counts && versionedName.MatchString(file.Name()) {
			found = append(found, entry{versionedName.FindString(file.Name()), up})
		}
	}
	sortEntries(found)
	return found, nil
}

func (n numbered) entries() []entry { return n.found }

func (n numbered) add(versions []string, scripts []script, _ time.Time) ([]output.Change, error) {
	var changes []output.Change
	for i, s := range scripts {
		changes = append(changes, created(filepath.Join(n.dir, versions[i]+"_"+s.title), n.files(s))...)
	}
	return changes, nil
}

func created(stem string, files map[string]string) []output.Change {
	var changes []output.Change
	for _, suffix := range slices.Sorted(maps.Keys(files)) {
		changes = append(changes, output.Change{Path: stem + filepath.FromSlash(suffix), New: []byte(files[suffix])})
	}
	return changes
}
