# FOCEI in nlmixr2. Its arguments are the name of a model below, and a file of records.
# It prints one line of JSON, for a fit that finds the model compiled.
suppressMessages(library(nlmixr2))
rxode2::setRxThreads(parallel::detectCores())
given <- commandArgs(trailingOnly = TRUE)

theophylline <- function() {
  ini({
    lka <- log(1.5); lcl <- log(2.7); lv <- log(30); add_sd <- 0.7
    eta_ka ~ 0.6; eta_cl ~ 0.3; eta_v ~ 0.1
  })
  model({
    ka <- exp(lka + eta_ka); cl <- exp(lcl + eta_cl); v <- exp(lv + eta_v)
    cp <- central / v
    d/dt(gut) <- -ka * gut
    d/dt(central) <- ka * gut - cl * cp
    cp ~ add(add_sd)
  })
}

target_mediated <- function() {
  ini({
    lcl <- log(0.3); lv <- log(4); lq <- log(0.3); lvp <- log(4); lr0 <- log(14)
    lkint <- log(0.7); prop_sd <- 0.3
    eta_cl ~ 0.2; eta_v ~ 0.2; eta_r0 ~ 0.2
  })
  model({
    cl <- exp(lcl + eta_cl); v <- exp(lv + eta_v); r0 <- exp(lr0 + eta_r0)
    q <- exp(lq); vp <- exp(lvp); kint <- exp(lkint)
    free <- central / v
    binding <- 50 * free * target - 10 * bound
    flow <- q * (free - tissue / vp)
    d/dt(central) <- -cl * free - flow - v * binding
    d/dt(tissue) <- flow
    d/dt(target) <- 0.2 * (r0 - target) - binding
    d/dt(bound) <- binding - kint * bound
    target(0) <- r0
    total <- free + bound
    total ~ prop(prop_sd)
  })
}

records <- read.csv(given[2], na.strings = c(".", ""))
fit <- function(data, ...) {
  control <- foceiControl(print = 0, calcTables = FALSE, compress = FALSE, ...)
  suppressMessages(suppressWarnings(nlmixr2(get(given[1]), data, "focei", control)))
}
set_up <- function() fit(records[records$ID <= 3, ], maxOuterIterations = 0, covMethod = "")
invisible(set_up())
setup <- system.time(set_up())[["elapsed"]]
seconds <- system.time(found <- fit(records, covMethod = "r"))[["elapsed"]]
cat("\n", jsonlite::toJSON(list(
  seconds = seconds, objective = found$objf, theta = found$theta, omega = diag(found$omega),
  setup = setup, version = format(packageVersion("nlmixr2est"))
), auto_unbox = TRUE, digits = 10), "\n")
