"""All that is stored of a run. Its structs gain fields only at the end, with defaults.

Any other change needs a new format version and a migration. So does a new member of a stored enum, which an
older proxy could not decode. A reason is stored as text, and needs none.
"""
