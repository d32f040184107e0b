package rows

import (
	"slices"
	"strings"

	"github.com/spillway-streams/spillway/internal/base/datum"
)

// A union of several types is stored as a struct with a field for each branch. A schema can gain or
// lose branches while a column cannot change its shape, so a plain value may meet such a struct, and
// a union's value may meet a column that was made for one branch.

// splits reports whether c is a struct of branches, in which n belongs under its type's label.
func (c *column) splits(n *node) bool {
	if c.shape != shapeStruct || n.declared == nil || n.declared.Label == "" {
		return false
	}
	branches := []datum.Field{{Name: n.declared.Label, Type: n.declared}}
	if n.union != nil {
		branches = n.union.Fields
	} else if slices.ContainsFunc(c.children, cannotBeBranch) {
		return false
	}
	found, label := 0, ""
	for _, branch := range branches {
		if _, has := c.byName[branch.Name]; has {
			found, label = found+1, branch.Name
		}
	}
	// One name alone could be that of a record's own field.
	return found > 1 || found == 1 && !slices.ContainsFunc(branches, func(branch datum.Field) bool {
		return branch.Type.Field(label, 0) >= 0
	})
}

// admits refuses a union's value if c was made for another branch. Stored there, it would be read as that branch.
func (c *column) admits(n *node) *Error {
	if n.union == nil || n.numeric() {
		return nil
	}
	own, earlier := c.likeness(n.declared), true
	for _, branch := range n.union.Fields {
		other := c.likeness(branch.Type)
		if branch.Type == n.declared {
			earlier = false
		} else if other > own || other == own && own > 0 && earlier && c.shape == shapeStruct {
			return refuse("its column of type %s was made for the branch %s of its union, and not for %s", c.typeName(), branch.Name, n.declared.Label)
		}
	}
	return nil
}

// likeness is higher the more c looks like the column that t would get.
func (c *column) likeness(t *datum.Type) (score int) {
	switch {
	case c.shape == shapeStruct && t.Kind == datum.Struct:
		for _, field := range t.Fields {
			if _, has := c.byName[field.Name]; has {
				score++
			}
		}
		return score + 1
	case c.shape == shapeScalar && t.Kind < datum.List && c.field.Type.Equals(outline(t)),
		c.shape == shapeList && t.Kind == datum.List, c.shape == shapeMap && t.Kind == datum.Map:
		return 1
	}
	return 0
}

var unnamedTypes = strings.Fields("array boolean bytes double float int integer long map number object string")

// cannotBeBranch reports whether a column is surely a record's own field, such as lat beside long.
func cannotBeBranch(c *column) bool {
	return c.shape != shapeStruct && !slices.Contains(unnamedTypes, c.field.Name)
}
