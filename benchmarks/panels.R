# msm's fits to its cav data, timed in CPU seconds. Usage: Rscript panels.R FOLDER, which gets cav.csv and msm.csv.
library(msm)
folder <- commandArgs(trailingOnly = TRUE)[1]
both_ways <- rbind(c(0, 0.25, 0, 0.25), c(0.166, 0, 0.166, 0.166), c(0, 0.25, 0, 0.25), c(0, 0, 0, 0))
one_way <- rbind(c(0, 0.148, 0, 0.0171), c(0, 0, 0.202, 0.081), c(0, 0, 0, 0.126), c(0, 0, 0, 0))
errors <- rbind(c(0, 0.1, 0, 0), c(0.1, 0, 0.1, 0), c(0, 0.1, 0, 0), c(0, 0, 0, 0))

# cumrej overflows unless its objective is scaled. Of 10, 50, 200, 1000 and 4000, this scale is the fastest.
control <- list(fnscale = 200)
fits <- list(
  death = function() msm(state ~ years, PTNUM, cav, both_ways, deathexact = 4),
  misc = function() msm(state ~ years, PTNUM, cav, one_way, ematrix = errors, deathexact = 4, obstrue = firstobs),
  cumrej = function() msm(state ~ years, PTNUM, cav, both_ways, deathexact = 4, covariates = ~cumrej, control = control)
)
rows <- lapply(names(fits), function(name) {
  fit <- fits[[name]]()
  seconds <- median(replicate(3, sum(system.time(fits[[name]]())[c("user.self", "sys.self")])))
  data.frame(name, seconds, log_likelihood = -fit$minus2loglik / 2, version = format(packageVersion("msm")))
})
write.csv(do.call(rbind, rows), file.path(folder, "msm.csv"), row.names = FALSE)
write.csv(cav, file.path(folder, "cav.csv"), row.names = FALSE)
