-- Headpond's part in slurmctld: it schedules a buffer's space as a GRES, and a DRAM buffer as memory too.
--
-- Use it as job_submit.lua, or call it from the site's own:
--   local headpond = dofile("/usr/local/share/headpond/job_submit.lua")   -- before defining your functions
--   local verdict = headpond.submit(job_desc)                             -- in slurm_job_submit

local headpond = {}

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

function headpond.submit(job)
  if job.script and has_directives(job.script) and #sent(job, "HEADPOND_DATAWARP") == 0 then
    return refuse("the #DW lines could not be read. Put them in a script file, and give sbatch its path")
  end
  local spaces = sent(job, "HEADPOND_SPACE")
  if #spaces == 0 then return slurm.SUCCESS end
  local pool, size, kind, rest = spaces[1]:match("^([%w_]+):(%d+):(%l+)(.*)$")
  local replicas, hot = (rest == "" and ":0:0" or rest or ""):match("^:(%d):(%d)$")
  if #spaces > 1 or not replicas or #size > 9 then
    return refuse("the request for a buffer is garbled. Ask for one with --bb-size")
  end
  local nodes = job.min_nodes ~= slurm.NO_VAL and job.min_nodes or 1
  if tonumber(replicas) > 0 and nodes <= tonumber(replicas) then
    return refuse(string.format("--bb-replicas=%s needs other nodes for the copies. Add --nodes=%d or more",
                                replicas, tonumber(replicas) + 1))
  end
  local mebibytes = tonumber(size) * (1 + tonumber(hot))

  local own = {}
  for resource in (job.tres_per_node or ""):gmatch("[^,]+") do
    if resource ~= "none" then own[#own + 1] = resource end
  end
  -- A step takes all of its job's GRES unless it names some, so steps could no longer run side by side.
  if job.script and #own == 0 and is_empty(job.tres_per_job) and is_empty(job.tres_per_task)
      and is_empty(job.tres_per_socket) then
    job.environment.SLURM_GRES = "none"
  end
  own[#own + 1] = string.format("gres:bb:%s:%dM", pool, mebibytes)
  job.tres_per_node = table.concat(own, ",")

  local memory = job.min_mem_per_node
  if kind == "dram" and memory and memory > 0 then job.min_mem_per_node = memory + mebibytes end
  return slurm.SUCCESS
end

function slurm_job_submit(job) return headpond.submit(job) end

function slurm_job_modify() return slurm.SUCCESS end

return headpond
