-- Returns what detached batches store, as a tenant and its bytes each.
return named(stored_by_tenant())
