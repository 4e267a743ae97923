"""Small SBML documents, from formulas in libsbml's own notation."""

import libsbml


def adder(model):
    """A function that creates an element with its attributes. `Math` is given as text."""

    def add(kind, parent=model, **attributes):
        element = getattr(parent, f"create{kind}")()
        for name, value in attributes.items():
            getattr(element, f"set{name}")(
                libsbml.parseL3Formula(value) if name == "Math" else value
            )
        return element

    return add


def sbml(species=(), parameters=(), reactions=(), rules=(), events=(), size=2.0, initial=()):
    """Species are concentrations in the compartment `cell`. A rule's id with ' gives its rate,
    and one without an id is algebraic.

    An event is a trigger, its assignments, and perhaps options such as a priority or a delay.
    """
    document = libsbml.SBMLDocument(3, 2)
    add = adder(document.createModel())
    add("Compartment", Id="cell", Size=size, Constant=False)
    for name, value in dict(species).items():
        flags = {"Constant": False, "BoundaryCondition": False, "HasOnlySubstanceUnits": False}
        add("Species", Id=name, Compartment="cell", InitialConcentration=value, **flags)
    for name, value in dict(parameters).items():
        add("Parameter", Id=name, Value=value, Constant=False)
    for name, (source, target, law, local) in dict(reactions).items():
        reaction = add("Reaction", Id=name, Reversible=False)
        for side, own in (("Reactant", source), ("Product", target)):
            if own:
                add(side, reaction, Species=own, Stoichiometry=1, Constant=True)
        law = add("KineticLaw", reaction, Math=law)
        for key, value in local.items():
            add("LocalParameter", law, Id=key, Value=value)
    for name, formula in dict(rules).items():
        kind = "RateRule" if name.endswith("'") else "AssignmentRule"
        if name:
            add(kind, Variable=name.rstrip("'"), Math=formula)
        else:
            add("AlgebraicRule", Math=formula)
    for name, formula in dict(initial).items():
        add("InitialAssignment", Symbol=name, Math=formula)
    for trigger, assignments, *more in events:
        options = dict(*more)
        event = add("Event", UseValuesFromTriggerTime=options.pop("reads_when_triggered", True))
        add(
            "Trigger",
            event,
            Math=trigger,
            InitialValue=True,
            Persistent=options.pop("persistent", True),
        )
        for kind, formula in options.items():
            add(kind.title(), event, Math=str(formula))
        for name, formula in assignments.items():
            add("EventAssignment", event, Variable=name, Math=formula)
    return libsbml.writeSBMLToString(document)
