if not head[1] then return false end
return news()
