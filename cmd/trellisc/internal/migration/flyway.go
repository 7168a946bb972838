package migration

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
)

var flywayName = regexp.MustCompile(`^([VUB])([0-9]+(?:[._][0-9]+)*)(?:__.*)?\.(\w+)$`)

// flyway is a folder of Flyway's, which looks into subfolders too.
type flyway struct {
	dir   string
	found []entry
	// undoes is set if the folder has undo files. Only the paid editions know them, and the others can refuse their names.
	undoes bool
}

func openFlyway(dir string) (layout, error) {
	f := flyway{dir: dir}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, file fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch parts := flywayName.FindStringSubmatch(file.Name()); {
		case file.IsDir() && name != "." && strings.HasPrefix(file.Name(), "."):
			return fs.SkipDir
		case parts == nil || file.IsDir():
		case parts[1] == "U":
			f.undoes = true
		case parts[1] == "V" && parts[3] == "sql":
			f.found = append(f.found, entry{parts[2], filepath.Join(dir, name)})
		default:
			f.found = append(f.found, entry{version: parts[2]})
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sortEntries(f.found)
	return f, nil
}

func (f flyway) entries() []entry { return f.found }

func (f flyway) add(versions []string, scripts []script, _ time.Time) ([]output.Change, error) {
	var changes []output.Change
	for i, s := range scripts {
		changes = append(changes, created(filepath.Join(f.dir, "V"+versions[i]+"__"+s.title), flywayFiles(s.up, s.alone))...)
		if f.undoes {
			changes = append(changes, created(filepath.Join(f.dir, "U"+versions[i]+"__"+s.title), flywayFiles(s.down, false))...)
		}
	}
	return changes, nil
}

// flywayFiles adds a script's own settings. Flyway would replace ${name} in a view's
// literals, or whatever else a project has chosen to mark its placeholders.
func flywayFiles(sql statements, alone bool) map[string]string {
	settings := "placeholderReplacement=false\n"
	if alone {
		settings += "executeInTransaction=false\n"
	}
	return map[string]string{".sql": sql.text(), ".sql.conf": settings}
}
