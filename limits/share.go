package limits

// ShareOfFree is a tenant's share of what tenants compete for, where it has no limit of its own: it gets no more once
// it holds so many times as much as is free. So one tenant gets three quarters.
const ShareOfFree = 3
