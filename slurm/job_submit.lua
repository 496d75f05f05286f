-- Headpond's part in slurmctld: it schedules a buffer's space as a GRES, and a DRAM buffer as memory too.
-- It sends a job to the nodes that hold its persistent buffers.
--
-- Use it as job_submit.lua, or call it from the site's own:
--   local headpond = dofile("/usr/local/share/headpond/job_submit.lua")   -- before defining your functions
--   local verdict = headpond.submit(job_desc)                             -- in slurm_job_submit

local headpond = {}

local GARBLED = "the request for a buffer is garbled. Ask for one with --bb-size"

local function refuse(message)
  slurm.log_user("headpond: %s", message)
  return slurm.ERROR
end

-- The values that the SPANK plugin sent under this name. The prolog is given the same.
local function sent(job, name)
  local values = {}
  for _, entry in pairs(job.spank_job_env or {}) do
    values[#values + 1] = entry:gsub("^SPANK_", ""):match("^" .. name .. "=(.*)")
  end
  return values
end

-- As for #SBATCH, only the comments before the first command count.
local function has_directives(script)
  for line in script:gmatch("[^\n]+") do
    if line:match("^#DW%s") or line:match("^#BB%s") then return true end
    if line:match("^%s*[^#%s]") then return false end
  end
  return false
end

local function is_empty(text) return text == nil or text == "" end

local function joined(first, separator, second)
  if is_empty(first) or is_empty(second) then return is_empty(first) and second or first end
  return first .. separator .. second
end

local MAX_NODES = 100000

-- The names in a list like "n[1-3,7],gpu01", as keys, and their number.
local function expand(list)
  local names, count = {}, 0
  local function add(name)
    local head, ranges, tail = name:match("^(.-)%[(.-)%](.*)$")
    if not head then
      count = count + 1
      names[name] = true
      return
    end
    for first, last in ranges:gmatch("(%d+)%-?(%d*)") do
      if #first > 9 or #last > 9 then return end
      for number = tonumber(first), tonumber(last) or tonumber(first) do
        if count >= MAX_NODES then return end
        add(head .. string.format("%0" .. #first .. "d", number) .. tail)
      end
    end
  end
  local marked = (list or ""):gsub("%b[]", function(ranges) return (ranges:gsub(",", ";")) end)
  for name in marked:gmatch("[^,%s]+") do add(name) end
  return names, count
end

local function least_nodes(job) return job.min_nodes ~= slurm.NO_VAL and job.min_nodes or 1 end

-- Why the job cannot have enough of the nodes that hold its persistent buffers, or nil.
local function misfit(job, buffers, holders, down)
  local holding, count = expand(holders)
  local failed, excluded = expand(down), expand(job.exc_nodes)
  local where = string.format("the persistent buffer %s is on %s", buffers, holders)
  for node in pairs((expand(job.req_nodes))) do
    if not holding[node] then return where .. ", and not on " .. node .. ". Leave out --nodelist" end
    if failed[node] then return where .. ", and " .. node .. " is down or drained" end
  end
  local wanted, up, free = least_nodes(job), 0, 0
  for node in pairs(holding) do
    if not failed[node] then up = up + 1 end
    if not failed[node] and not excluded[node] then free = free + 1 end
  end
  if wanted > count then
    return string.format("%s, and the job asks for %d nodes. Ask for %d at most", where, wanted, count)
  end
  if wanted > up then return where .. ", and " .. down .. " is down or drained. Try again when it is back" end
  if wanted > free then return where .. ", and --exclude leaves too few of those" end
end

-- Does what `headpond slurm submit` has worked out for the job's persistent buffers. Returns why not, or nil.
local function place(job, claims, placement, needs)
  local holders, down, others, required, unknown, memory, after =
    placement:match("^([^;]*);([^;]*);([^;]*);([^;]*);([^;]*);(%d+);([%d:]*)$")
  if not holders or #memory > 9 then return GARBLED end
  local marks, used, changes = {}, {}, false
  for claim in claims:gmatch("[^,]+") do
    local kind, name, rest = claim:match("^([cdewr]):([%w_.-]+)(.*)$")
    local pool, size = (rest or ""):match("^:([%w_]+):(%d+):")
    if not kind or (kind == "c" and (not pool or #size > 9)) then return GARBLED end
    if kind == "c" then needs.space[pool] = (needs.space[pool] or 0) + tonumber(size) end
    if kind == "r" or kind == "w" then used[#used + 1] = name end
    marks[#marks + 1] = kind .. ":" .. name
    changes = changes or kind ~= "r"
  end
  if unknown ~= "" and is_empty(job.dependency) then
    return "there is no persistent buffer named " .. unknown .. ". To see those there are: headpond buffer list"
  end
  local fault = holders ~= "" and misfit(job, table.concat(used, " with "), holders, down)
  if fault then return fault end
  if others ~= "" then job.exc_nodes = joined(job.exc_nodes, ",", others) end
  -- Only a script's job is enlarged. The step of an srun that has asked for less can crash slurmctld 22.05.
  if required ~= "" and job.script then
    local all = {}
    for node in pairs((expand(joined(job.req_nodes, ",", required)))) do all[#all + 1] = node end
    local count = #all
    job.req_nodes = table.concat(all, ",")
    if job.min_nodes < count then job.min_nodes = count end
    if job.max_nodes < count then job.max_nodes = count end
    if job.num_tasks < count then job.num_tasks = count end
  end
  -- Slurm cannot add "and" to a dependency that has "or".
  if after ~= "" and not (job.dependency or ""):find("?", 1, true) then
    job.dependency = joined(job.dependency, ",", "afterany:" .. after)
  end
  if changes and not is_empty(job.array_inx) then job.array_inx = job.array_inx:gsub("%%.*", "") .. "%1" end
  if #used > 0 and least_nodes(job) > 1 and #sent(job, "HEADPOND_DATAWARP") > 0 then
    slurm.log_user("headpond: a persistent buffer is not striped. Each node has a volume of its own")
  end
  needs.memory = needs.memory + tonumber(memory)
  if #marks > 0 then
    job.admin_comment = joined(job.admin_comment, " ", "headpond=" .. table.concat(marks, ","))
  end
end

-- Returns why the job cannot have its scratch buffer, or nil.
local function add_scratch(job, space, needs)
  local pool, size, kind, rest = space:match("^([%w_]+):(%d+):(%l+)(.*)$")
  local replicas, hot = (rest == "" and ":0:0" or rest or ""):match("^:(%d):(%d)$")
  if not replicas or #size > 9 then return GARBLED end
  if tonumber(replicas) > 0 and least_nodes(job) <= tonumber(replicas) then
    return string.format("--bb-replicas=%s needs other nodes for the copies. Add --nodes=%d or more",
                         replicas, tonumber(replicas) + 1)
  end
  needs.space[pool] = tonumber(size) * (1 + tonumber(hot))
  if kind == "dram" then needs.memory = needs.space[pool] end
end

local function add_resources(job, needs)
  local memory = job.min_mem_per_node
  if needs.memory > 0 and memory and memory > 0 then job.min_mem_per_node = memory + needs.memory end
  if next(needs.space) == nil then return end
  local own = {}
  for resource in (job.tres_per_node or ""):gmatch("[^,]+") do
    if resource ~= "none" then own[#own + 1] = resource end
  end
  -- A step takes all of its job's GRES unless it names some, so steps could no longer run side by side.
  if job.script and #own == 0 and is_empty(job.tres_per_job) and is_empty(job.tres_per_task)
      and is_empty(job.tres_per_socket) then
    job.environment.SLURM_GRES = "none"
  end
  for pool, mebibytes in pairs(needs.space) do
    own[#own + 1] = string.format("gres:bb:%s:%dM", pool, mebibytes)
  end
  job.tres_per_node = table.concat(own, ",")
end

function headpond.submit(job)
  if job.script and has_directives(job.script) and #sent(job, "HEADPOND_DATAWARP") == 0 then
    return refuse("the #DW lines could not be read. Put them in a script file, and give sbatch its path")
  end
  local spaces, claims = sent(job, "HEADPOND_SPACE"), sent(job, "HEADPOND_CLAIMS")
  if #spaces == 0 then return slurm.SUCCESS end
  local needs = {space = {}, memory = 0}
  local fault = (#spaces > 1 or #claims > 1) and GARBLED
    or spaces[1] ~= "none" and add_scratch(job, spaces[1], needs)
    or #claims == 1 and place(job, claims[1], sent(job, "HEADPOND_PLACEMENT")[1] or "", needs)
  if fault then return refuse(fault) end
  add_resources(job, needs)
  return slurm.SUCCESS
end

function slurm_job_submit(job) return headpond.submit(job) end

function slurm_job_modify() return slurm.SUCCESS end

return headpond
